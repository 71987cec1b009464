#include "core/hub/http.h"

#include <fcntl.h>
#include <httplib.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "core/errors/quote.h"

namespace kiln::hub {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(10);
constexpr size_t kMostErrorBytes = 1024;

std::string ProxyAuthorization(const Url& proxy) {
  return "Basic " + absl::Base64Escape(httplib::decode_path_component(proxy.credentials));
}

// A request on a thread of its own, which may outlive a caller that has given up.
class Exchange {
 public:
  Exchange(Network network, Url url, std::optional<Url> proxy, const Headers& headers,
           BodySink take)
      : network_(std::move(network)),
        url_(std::move(url)),
        proxy_(std::move(proxy)),
        headers_(headers.begin(), headers.end()),
        take_(take) {}

  void Run() {
    // OpenSSL may write to a socket that its peer has closed.
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, nullptr);
    try {
      result_ = Send();
    } catch (const std::exception& error) {
      result_ = absl::InternalError(Printable(error.what()));
    }
    Watch(-1);
    done_.Notify();
  }

  absl::StatusOr<Reply> Await(absl::FunctionRef<absl::Status()> proceed) {
    while (!done_.WaitForNotificationWithTimeout(absl::Milliseconds(10))) {
      absl::Status status = proceed();
      if (status.ok()) continue;
      absl::MutexLock lock(mutex_);
      abandoned_ = true;
      if (socket_ >= 0) shutdown(socket_, SHUT_RDWR);
      return status;
    }
    return std::move(result_);
  }

 private:
  // Keeps a descriptor of its own, since the library's may be closed and reused at any time.
  void Watch(int socket) {
    absl::MutexLock lock(mutex_);
    if (socket_ >= 0) close(socket_);
    socket_ = socket < 0 ? -1 : fcntl(socket, F_DUPFD_CLOEXEC, 0);
  }

  void Configure(httplib::Client& client) {
    client.set_connection_timeout(absl::ToChronoMilliseconds(kConnectTimeout));
    client.set_read_timeout(absl::ToChronoMilliseconds(network_.read_timeout));
    client.set_payload_max_length(SIZE_MAX);
    client.set_tcp_nodelay(true);
    client.set_socket_options([this](int socket) { Watch(socket); });
    if (url_.tls) {
      client.set_ca_cert_path(network_.ca_file, network_.ca_folder);
      // Given both, the library reads only the file.
      if (!network_.ca_file.empty() && !network_.ca_folder.empty()) {
        SSL_CTX_load_verify_dir(static_cast<SSL_CTX*>(client.tls_context()),
                                network_.ca_folder.c_str());
      }
    }
    if (!proxy_) return;
    client.set_proxy(proxy_->host, proxy_->port);
    if (proxy_->credentials.empty()) return;
    // The password goes only with the first request, since a second is through a tunnel.
    client.set_header_writer([this](httplib::Stream& stream, httplib::Headers& headers) {
      if (!std::exchange(greeted_proxy_, true)) {
        headers.emplace("Proxy-Authorization", ProxyAuthorization(*proxy_));
      }
      return httplib::detail::write_headers(stream, headers);
    });
  }

  absl::Status Failure(httplib::Error error) const {
    const std::string host =
        absl::StrCat(url_.Origin(), proxy_ ? " through the proxy " + proxy_->Origin() : "");
    const std::string authorities =
        Printable((network_.ca_file.empty() ? network_.ca_folder : network_.ca_file).native());
    switch (error) {
      case httplib::Error::SSLLoadingCerts:
        return absl::FailedPreconditionError(
            absl::StrCat("cannot read certificates from ", authorities, "; check SSL_CERT_FILE"));
      case httplib::Error::SSLServerVerification:
        return absl::FailedPreconditionError(
            absl::StrCat("the certificate of ", host, " has expired, or is from no authority in ",
                         authorities.empty() ? "this system, which has no CA bundle" : authorities,
                         "; SSL_CERT_FILE names the authorities to trust"));
      case httplib::Error::SSLServerHostnameVerification:
        return absl::FailedPreconditionError(
            absl::StrCat("the certificate of ", host, " is for another host"));
      case httplib::Error::Read:
        return absl::UnavailableError(absl::StrCat("the reply of ", host, " broke off or stalled"));
      default:
        return absl::UnavailableError(absl::StrCat(
            "cannot reach ", host, ": ", absl::AsciiStrToLower(httplib::to_string(error))));
    }
  }

  absl::StatusOr<Reply> Send() {
    httplib::Client client(url_.Origin());
    if (!client.is_valid()) return Failure(httplib::Error::SSLConnection);
    Configure(client);
    // Get() would encode the query anew, which breaks a signed URL.
    const std::string target = proxy_ && !url_.tls ? url_.Origin() + url_.target : url_.target;
    httplib::ClientImpl::StreamHandle stream = client.open_stream("GET", target, {}, headers_);
    if (!stream.is_valid()) return Failure(stream.error);
    Reply reply{.status = stream.response->status};
    for (const auto& [name, value] : stream.response->headers) {
      std::string& joined = reply.headers[absl::AsciiStrToLower(name)];
      absl::StrAppend(&joined, joined.empty() ? "" : ", ", value);
    }
    if (reply.status >= 400) {
      reply.text.resize(kMostErrorBytes);
      reply.text.resize(std::max<ssize_t>(0, stream.read(reply.text.data(), reply.text.size())));
    }
    if (!reply.succeeded()) return reply;

    std::vector<char> piece(256 << 10);
    while (const ssize_t count = stream.read(piece.data(), piece.size())) {
      if (count < 0) return Failure(httplib::Error::Read);
      absl::MutexLock lock(mutex_);
      if (abandoned_) return absl::CancelledError();
      ABSL_RETURN_IF_ERROR(take_(reply, {piece.data(), static_cast<size_t>(count)}));
    }
    if (stream.has_read_error()) return Failure(httplib::Error::Read);
    return reply;
  }

  const Network network_;
  const Url url_;
  const std::optional<Url> proxy_;
  const httplib::Headers headers_;
  bool greeted_proxy_ = false;

  absl::Mutex mutex_;
  // It dangles once the exchange is abandoned.
  const BodySink take_ ABSL_GUARDED_BY(mutex_);
  bool abandoned_ ABSL_GUARDED_BY(mutex_) = false;
  int socket_ ABSL_GUARDED_BY(mutex_) = -1;

  absl::StatusOr<Reply> result_;
  absl::Notification done_;
};

}  // namespace

std::string Reply::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

absl::StatusOr<Reply> HttpGet(const Network& network, const Url& url, const Headers& headers,
                              absl::FunctionRef<absl::Status()> proceed, BodySink take) {
  ABSL_RETURN_IF_ERROR(proceed());
  ABSL_ASSIGN_OR_RETURN(std::optional<Url> proxy, network.ProxyFor(url));
  // An abandoned exchange may be within OpenSSL as the program ends.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const auto exchange = std::make_shared<Exchange>(network, url, std::move(proxy), headers, take);
  try {
    std::thread([exchange] { exchange->Run(); }).detach();
  } catch (const std::system_error&) {
    return absl::UnavailableError("the system has no thread for a download");
  }
  return exchange->Await(proceed);
}

}  // namespace kiln::hub
