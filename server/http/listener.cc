#include "server/http/listener.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <chrono>
#include <cstring>
#include <list>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/config/address.h"
#include "server/http/loop.h"
#include "server/http/site.h"

namespace kiln {
namespace {

namespace asio = boost::asio;
using Endpoint = asio::generic::stream_protocol::endpoint;
using boost::system::error_code;

absl::Status CannotListen(error_code error) {
  return absl::UnavailableError(absl::StrCat("cannot listen: ", error.message()));
}

// Raises the process's limit on descriptors, which is often only 1,024, as far as it may go. Half
// of them are left for gRPC and for files.
size_t DescriptorsForHttp() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return (setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised : limit).rlim_cur / 2;
}

}  // namespace

// The first loop also accepts the connections.
class HttpListener::Parts {
 public:
  Parts(ServerState& state, std::span<const HttpRoute> routes, size_t threads)
      : site(state, routes, threads),
        most_connections_(std::min(state.settings.http_connections, DescriptorsForHttp())) {
    while (loops_.size() < threads) loops_.emplace_back(site);
  }
  ~Parts() { Stop(); }

  // Returns the port.
  absl::StatusOr<int> Bind(std::string_view address) {
    ABSL_RETURN_IF_ERROR(CheckFree(address));
    if (!absl::ConsumePrefix(&address, "unix:")) return BindTcp(address);
    const std::string path(absl::StripPrefix(address, "//"));
    // CheckFree() found that no server has it.
    unlink(path.c_str());
    if (const error_code error = AddAcceptor(asio::local::stream_protocol::endpoint(path))) {
      return CannotListen(error);
    }
    socket_file_ = path;
    return 0;
  }

  void StartAccepting() {
    asio::post(loops_.front().executor(), [this] {
      for (Acceptor& acceptor : acceptors_) AwaitCaller(acceptor);
    });
  }

  void Stop() {
    if (std::exchange(stopped_, true)) return;
    asio::post(loops_.front().executor(), [this] {
      for (Acceptor& acceptor : acceptors_) {
        error_code ignored;
        ignored = acceptor.socket.close(ignored);
        acceptor.pause.cancel();
      }
    });
    for (HttpLoop& loop : loops_) loop.Stop();
    site.decoders.join();
    if (!socket_file_.empty()) unlink(socket_file_.c_str());
  }

  HttpSite site;

 private:
  // One of the addresses that the host has.
  struct Acceptor {
    explicit Acceptor(const LoopExecutor& executor) : socket(executor), pause(executor) {}

    asio::basic_socket_acceptor<asio::generic::stream_protocol, LoopExecutor> socket;
    LoopTimer pause;
  };

  error_code AddAcceptor(const Endpoint& endpoint) {
    auto& acceptor = acceptors_.emplace_back(loops_.front().executor()).socket;
    try {
      acceptor.open(endpoint.protocol());
      acceptor.set_option(asio::socket_base::reuse_address(true));
      if (endpoint.protocol().family() == AF_INET6) acceptor.set_option(asio::ip::v6_only(false));
      acceptor.non_blocking(true);
      acceptor.bind(endpoint);
      acceptor.listen();
      return {};
    } catch (const boost::system::system_error& error) {
      acceptors_.pop_back();
      return error.code();
    }
  }

  // As for gRPC, a name's addresses share one port, and those that the machine lacks are left out.
  absl::StatusOr<int> BindTcp(std::string_view address) {
    error_code error;
    asio::ip::tcp::resolver resolver(loops_.front().executor());
    const auto found = resolver.resolve(HostOf(address), address.substr(address.rfind(':') + 1),
                                        asio::ip::tcp::resolver::numeric_service, error);
    int port = 0;
    site.loopback = true;
    for (const auto& entry : found) {
      asio::ip::tcp::endpoint endpoint = entry.endpoint();
      if (port != 0) endpoint.port(port);
      error = AddAcceptor(endpoint);
      if (error == asio::error::address_family_not_supported &&
          endpoint.address().is_unspecified()) {
        error = AddAcceptor(asio::ip::tcp::endpoint(asio::ip::tcp::v4(), endpoint.port()));
      }
      if (error) continue;
      site.loopback = site.loopback && endpoint.address().is_loopback();
      const Endpoint bound = acceptors_.back().socket.local_endpoint();
      std::memcpy(endpoint.data(), bound.data(), bound.size());
      port = endpoint.port();
    }
    if (acceptors_.empty()) return CannotListen(error);
    return port;
  }

  void AwaitCaller(Acceptor& acceptor) {
    if (!acceptor.socket.is_open()) return;
    acceptor.socket.async_wait(asio::socket_base::wait_read, [this,
                                                              &acceptor](error_code /*error*/) {
      if (!acceptor.socket.is_open()) return;
      if (Accept(acceptor)) return AwaitCaller(acceptor);
      // The caller stays in the system's backlog until there is room.
      for (HttpLoop& loop : loops_) loop.MakeRoom();
      acceptor.pause.expires_after(std::chrono::milliseconds(10));
      acceptor.pause.async_wait([this, &acceptor](error_code /*error*/) { AwaitCaller(acceptor); });
    });
  }

  // Returns false if there is no room for the caller who is waiting.
  bool Accept(Acceptor& acceptor) {
    size_t open = 0;
    for (const HttpLoop& loop : loops_) open += loop.connections();
    if (open >= most_connections_) {
      LOG_EVERY_N_SEC(WARNING, 10)
          << "HTTP has " << open << " connections, which is --max-http-connections or half of the "
          << "process's descriptors, so idle ones are closed and new ones wait";
      return false;
    }
    HttpLoop& loop = *std::ranges::min_element(loops_, {}, &HttpLoop::connections);
    HttpSocket socket(loop.executor());
    error_code error;
    error = acceptor.socket.accept(socket, error);
    if (error == asio::error::would_block || error == asio::error::connection_aborted) return true;
    if (error) {
      LOG_EVERY_N_SEC(WARNING, 10) << "cannot accept an HTTP connection: " << error.message();
      return false;
    }
    // A unix socket has no such option.
    error = socket.set_option(asio::ip::tcp::no_delay(true), error);
    loop.Adopt(std::move(socket));
    return true;
  }

  const size_t most_connections_;
  std::list<HttpLoop> loops_;
  std::list<Acceptor> acceptors_;
  std::string socket_file_;
  bool stopped_ = false;
};

absl::StatusOr<std::unique_ptr<HttpListener>> HttpListener::Start(
    ServerState& state, std::span<const HttpRoute> routes) {
  const Settings& settings = state.settings;
  std::unique_ptr<HttpListener> listener(new HttpListener);
  try {
    listener->parts_ =
        std::make_unique<Parts>(state, routes, std::clamp(settings.machine.cpus / 2, 1, 8));
  } catch (const boost::system::system_error& error) {
    return CannotListen(error.code());
  }
  ABSL_RETURN_IF_ERROR(listener->RefreshCertificates());
  ABSL_ASSIGN_OR_RETURN(const int port, listener->parts_->Bind(settings.http_address));
  listener->address_ = WithPort(settings.http_address, port);
  listener->parts_->StartAccepting();
  return listener;
}

HttpListener::~HttpListener() = default;

absl::Status HttpListener::RefreshCertificates() { return parts_->site.tls.Refresh(); }

void HttpListener::WindDown() { parts_->site.winding_down = true; }

void HttpListener::Stop() { parts_->Stop(); }

}  // namespace kiln
