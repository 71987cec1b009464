// Whole messages over TCP on the loopback interface. Not thread-safe.

#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <span>
#include <system_error>

namespace kiln::bench {

// The result of a system call, which is thrown if it is a failure.
template <typename T>
T Checked(T result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

inline sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

class Connection {
 public:
  // Owns `socket`. Nagle's algorithm is off, as it is in gRPC.
  explicit Connection(int socket) : socket_(socket) {
    const int on = 1;
    Checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { close(socket_); }

  static Connection To(uint16_t port) {
    const int client = Checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    const sockaddr_in address = Loopback(port);
    Checked(connect(client, reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "connect");
    return Connection(client);
  }

  void Send(std::span<const char> data) const {
    while (!data.empty()) {
      data = data.subspan(Checked(send(socket_, data.data(), data.size(), MSG_NOSIGNAL), "send"));
    }
  }

  // Fills `data`, unless the other end closes first.
  bool Receive(std::span<char> data) const {
    while (!data.empty()) {
      const ssize_t size = Checked(recv(socket_, data.data(), data.size(), MSG_WAITALL), "recv");
      if (size == 0) return false;
      data = data.subspan(size);
    }
    return true;
  }

 private:
  int socket_;
};

}  // namespace kiln::bench
