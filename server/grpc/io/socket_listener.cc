#include "server/grpc/io/socket_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"

namespace kiln {
namespace {

using grpc_events::EventEngine;
using Address = EventEngine::ResolvedAddress;

// A connection ends once its peer has acknowledged nothing for this long, as with gRPC's own.
constexpr int kUnacknowledgedMilliseconds = 20'000;
constexpr std::chrono::milliseconds kAcceptRetry(100);

template <typename Specific>
Specific As(const Address& address) {
  Specific specific{};
  static_assert(sizeof(specific) <= Address::MAX_SIZE_BYTES);
  std::memcpy(&specific, address.address(), sizeof(specific));
  return specific;
}

template <typename Specific>
Address AddressOf(const Specific& specific, socklen_t size = sizeof(Specific)) {
  return {reinterpret_cast<const sockaddr*>(&specific), size};
}

int FamilyOf(const Address& address) { return As<sa_family_t>(address); }

// In the network's byte order.
uint16_t PortOf(const Address& address) {
  return FamilyOf(address) == AF_INET ? As<sockaddr_in>(address).sin_port
                                      : As<sockaddr_in6>(address).sin6_port;
}

bool IsWildcard(const Address& address) {
  if (FamilyOf(address) == AF_INET) return As<sockaddr_in>(address).sin_addr.s_addr == INADDR_ANY;
  const in6_addr host = As<sockaddr_in6>(address).sin6_addr;
  return IN6_IS_ADDR_UNSPECIFIED(&host);
}

Address LocalAddress(int fd) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return AddressOf(address, size);
}

void SetOption(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof(value));
}

void RemoveUnixSocket(const std::string& path) {
  if (std::error_code missing; std::filesystem::is_socket(path, missing)) unlink(path.c_str());
}

// The connections that it accepts inherit its options.
absl::StatusOr<int> OpenListening(const Address& address) {
  const int family = FamilyOf(address);
  const int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot listen");
  if (family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (family != AF_UNIX) {
    SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, kUnacknowledgedMilliseconds);
  }
  // The system lowers the backlog to its own limit.
  if (bind(fd, address.address(), address.size()) == 0 &&
      listen(fd, std::numeric_limits<int>::max()) == 0) {
    return fd;
  }
  absl::Status status = absl::ErrnoToStatus(errno, "cannot listen");
  close(fd);
  return status;
}

absl::StatusOr<int> OpenWildcard(uint16_t port) {
  absl::StatusOr<int> both =
      OpenListening(AddressOf(sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = port}));
  if (both.ok()) return both;
  // The machine may have no IPv6.
  return OpenListening(AddressOf(sockaddr_in{.sin_family = AF_INET, .sin_port = port}));
}

// What a listener shares with its tasks, which may outlive it.
class Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(EventLoop& loop, EventEngine& timers, EventEngine::Listener::AcceptCallback on_accept,
           absl::AnyInvocable<void(absl::Status)> on_shutdown,
           std::unique_ptr<grpc_events::MemoryAllocatorFactory> allocators, BeforeRead before_read)
      : loop_(loop),
        timers_(timers),
        on_accept_(std::move(on_accept)),
        on_shutdown_(std::move(on_shutdown)),
        allocators_(std::move(allocators)),
        before_read_(std::move(before_read)) {}

  ~Acceptor() {
    sockets_.clear();
    loop_.Post([done = std::move(on_shutdown_)]() mutable { done(absl::OkStatus()); });
  }

  // Takes `fd`. Only before Start().
  absl::Status Add(int fd) {
    ABSL_ASSIGN_OR_RETURN(auto socket, loop_.Watch(fd));
    sockets_.push_back(std::move(socket));
    return absl::OkStatus();
  }

  void Start() {
    for (const auto& socket : sockets_) socket->WhenReadable(Accepting(*socket));
  }

  void Stop() {
    stopped_ = true;
    for (const auto& socket : sockets_) socket->Interrupt();
  }

 private:
  EventLoop::Task Accepting(EventLoop::Socket& listening) {
    return [self = shared_from_this(), &listening] { self->Accept(listening); };
  }

  // One connection at a time, so that a flood of them holds up no other task.
  void Accept(EventLoop::Socket& listening) {
    if (stopped_) return;
    sockaddr_storage peer{};
    socklen_t size = sizeof(peer);
    const int fd = accept4(listening.fd(), reinterpret_cast<sockaddr*>(&peer), &size,
                           SOCK_NONBLOCK | SOCK_CLOEXEC);
    const int error = fd < 0 ? errno : 0;
    if (error == EAGAIN) return listening.WhenReadable(Accepting(listening));
    if (error != 0 && error != ECONNABORTED) {
      // As when there is no descriptor left. The socket will not report the connection again.
      LogFailure(absl::ErrnoToStatus(error, "cannot accept a connection"));
      timers_.RunAfter(kAcceptRetry, Accepting(listening));
      return;
    }
    if (fd >= 0) LogFailure(HandOver(fd, AddressOf(peer, size)));
    loop_.Post(Accepting(listening));
  }

  absl::Status HandOver(int fd, const Address& peer) {
    ABSL_ASSIGN_OR_RETURN(auto socket, loop_.Watch(fd));
    on_accept_(MakeSocketEndpoint(loop_, std::move(socket), LocalAddress(fd), peer,
                                  allocators_->CreateMemoryAllocator("reads"), before_read_),
               allocators_->CreateMemoryAllocator("connection"));
    return absl::OkStatus();
  }

  static void LogFailure(const absl::Status& status) {
    LOG_IF_EVERY_N_SEC(ERROR, !status.ok(), 10) << status.message();
  }

  EventLoop& loop_;
  EventEngine& timers_;
  EventEngine::Listener::AcceptCallback on_accept_;
  absl::AnyInvocable<void(absl::Status)> on_shutdown_;
  const std::unique_ptr<grpc_events::MemoryAllocatorFactory> allocators_;
  const BeforeRead before_read_;
  std::vector<std::unique_ptr<EventLoop::Socket>> sockets_;
  std::atomic<bool> stopped_ = false;
};

class SocketListener final : public EventEngine::Listener {
 public:
  explicit SocketListener(std::shared_ptr<Acceptor> acceptor) : acceptor_(std::move(acceptor)) {}

  ~SocketListener() override {
    acceptor_->Stop();
    for (const std::string& path : paths_) RemoveUnixSocket(path);
  }

  absl::StatusOr<int> Bind(const Address& address) override {
    return FamilyOf(address) == AF_UNIX ? BindUnix(address) : BindTcp(address);
  }

  absl::Status Start() override {
    acceptor_->Start();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<int> BindUnix(const Address& address) {
    const auto named = As<sockaddr_un>(address);
    std::string path(named.sun_path, strnlen(named.sun_path, sizeof(named.sun_path)));
    RemoveUnixSocket(path);
    ABSL_ASSIGN_OR_RETURN(const int fd, OpenListening(address));
    paths_.push_back(std::move(path));
    ABSL_RETURN_IF_ERROR(acceptor_->Add(fd));
    return 1;  // gRPC takes a port of 0 for a failure.
  }

  absl::StatusOr<int> BindTcp(const Address& address) {
    ABSL_ASSIGN_OR_RETURN(
        const int fd, IsWildcard(address) ? OpenWildcard(PortOf(address)) : OpenListening(address));
    ABSL_RETURN_IF_ERROR(acceptor_->Add(fd));
    return ntohs(PortOf(LocalAddress(fd)));
  }

  const std::shared_ptr<Acceptor> acceptor_;
  std::vector<std::string> paths_;
};

}  // namespace

std::unique_ptr<EventEngine::Listener> MakeSocketListener(
    EventLoop& loop, EventEngine& timers, EventEngine::Listener::AcceptCallback on_accept,
    absl::AnyInvocable<void(absl::Status)> on_shutdown,
    std::unique_ptr<grpc_events::MemoryAllocatorFactory> allocators, BeforeRead before_read) {
  return std::make_unique<SocketListener>(
      std::make_shared<Acceptor>(loop, timers, std::move(on_accept), std::move(on_shutdown),
                                 std::move(allocators), std::move(before_read)));
}

}  // namespace kiln
