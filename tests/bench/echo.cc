// The least that a server can spend on a request: it reads a message into one reused buffer, and
// writes it back. It serves a single connection.
//
//   bench_echo MESSAGE_BYTES

#include <iostream>
#include <stdexcept>
#include <string>

#include "tests/bench/connection.h"

int main(int argc, char** argv) try {
  using kiln::bench::Checked;
  if (argc != 2) throw std::runtime_error("expected MESSAGE_BYTES");
  std::string message(std::stoul(argv[1]), '\0');

  const int listener = Checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  sockaddr_in address = kiln::bench::Loopback(0);
  socklen_t size = sizeof address;
  Checked(bind(listener, reinterpret_cast<sockaddr*>(&address), size), "bind");
  Checked(listen(listener, 1), "listen");
  Checked(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  std::cerr << "ready: tcp=127.0.0.1:" << ntohs(address.sin_port) << '\n';

  const kiln::bench::Connection connection(Checked(accept(listener, nullptr, nullptr), "accept"));
  while (connection.Receive(message)) connection.Send(message);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "bench_echo: " << error.what() << '\n';
  return 1;
}
