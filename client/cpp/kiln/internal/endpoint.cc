#include "kiln/internal/endpoint.h"

#include <arpa/inet.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace kiln::client_internal {
namespace {

// A repeated Start, Step or Publish gets the reply that the first did. gRPC repeats a stream only
// until its first reply.
constexpr auto kSafeToRepeat = std::to_array<std::string_view>({
    "/kiln.v1.Inference/Execute", "/kiln.v1.Inference/Infer",  "/kiln.v1.Inference/Stream",
    "/kiln.v1.Text/Embed",        "/kiln.v1.Text/EmbedSparse", "/kiln.v1.Text/EmbedTokens",
    "/kiln.v1.Text/Rerank",       "/kiln.v1.Text/Classify",    "/kiln.v1.Text/Tag",
    "/kiln.v1.Text/Answer",       "/kiln.v1.Text/Tokenize",    "/kiln.v1.Image/Embed",
    "/kiln.v1.Image/Classify",    "/kiln.v1.Models/List",      "/kiln.v1.Models/Describe",
    "/kiln.v1.Models/Export",     "/kiln.v1.Training/Start",   "/kiln.v1.Training/Step",
    "/kiln.v1.Training/Publish",  "/kiln.v1.Training/Get",
});

std::string ServiceConfig(Route route) {
  const auto name = [](std::string* out, std::string_view method) {
    const size_t slash = method.rfind('/');
    absl::StrAppend(out, R"({"service": ")", method.substr(1, slash - 1), R"(", "method": ")",
                    method.substr(slash + 1), R"("})");
  };
  const bool ready_only = route == Route::kReadyReplicas;
  return absl::StrCat(
      R"({"loadBalancingConfig": [{")", route == Route::kOneReplica ? "pick_first" : "round_robin",
      R"(": {}}],)", ready_only ? R"("healthCheckConfig": {"serviceName": ""},)" : "",
      R"("methodConfig": [{"name": [)", absl::StrJoin(kSafeToRepeat, ",", name),
      R"(], "retryPolicy": {"maxBackoff": "1s", "backoffMultiplier": 2.5,)",
      // With only ready replicas, waiting does not help: another is ready now or none is.
      ready_only ? R"("maxAttempts": 3, "initialBackoff": "0.002s",)"
                 : R"("maxAttempts": 5, "initialBackoff": "0.02s",)",
      // gRPC's server cancels a call that arrives just as it stops.
      R"("retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}}]})");
}

absl::Status CheckAddress(std::string_view address) {
  // gRPC would take a bare port for a host, and a URL for a host called "http".
  if (std::ranges::all_of(address, absl::ascii_isdigit) || address.starts_with(':') ||
      address.starts_with("http://") || address.starts_with("https://")) {
    return absl::InvalidArgumentError(
        absl::StrCat("an address is HOST:PORT or unix:PATH, not \"", address, "\""));
  }
  return absl::OkStatus();
}

// Checked here, since gRPC reports bad certificates and keys only in its log.
absl::Status CheckTls(const TlsOptions& tls) {
  if (tls.certificate.empty() != tls.key.empty()) {
    return absl::InvalidArgumentError("a client's certificate and its key go together");
  }
  const auto check = [](std::string_view what, std::string_view pem, std::string_view label) {
    if (pem.empty() || absl::StrContains(pem, absl::StrCat(label, "-----"))) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrCat(what, " is not a ", label, " in PEM format"));
  };
  ABSL_RETURN_IF_ERROR(check("the TLS authority", tls.authorities, "CERTIFICATE"));
  ABSL_RETURN_IF_ERROR(check("the TLS certificate", tls.certificate, "CERTIFICATE"));
  // OpenSSL would ask for the passphrase on the terminal.
  if (absl::StrContains(tls.key, "ENCRYPTED")) {
    return absl::InvalidArgumentError("the TLS key has a passphrase; remove it with openssl pkey");
  }
  return check("the TLS key", tls.key, "PRIVATE KEY");
}

bool IsIpAddress(const std::string& host) {
  in_addr ignored{};
  return host.starts_with('[') || inet_pton(AF_INET, host.c_str(), &ignored) == 1;
}

// By gRPC's rules, whether a proxy and not this machine resolves the name.
bool IsProxied(std::string_view host) {
  const auto variable = [](const char* name) {
    return absl::NullSafeStringView(std::getenv(name));
  };
  if (variable("grpc_proxy").empty() && variable("https_proxy").empty() &&
      variable("http_proxy").empty()) {
    return false;
  }
  const std::string_view direct =
      variable(std::getenv("no_grpc_proxy") != nullptr ? "no_grpc_proxy" : "no_proxy");
  for (const std::string_view suffix : absl::StrSplit(direct, ',', absl::SkipWhitespace())) {
    if (absl::EndsWithIgnoreCase(host, absl::StripAsciiWhitespace(suffix))) return false;
  }
  return true;
}

std::vector<std::string> Resolve(const std::string& host, const std::string& port) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<std::string> targets;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> ip{};
    std::array<char, NI_MAXSERV> number{};
    if (getnameinfo(each->ai_addr, each->ai_addrlen, ip.data(), ip.size(), number.data(),
                    number.size(), NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
      targets.push_back(each->ai_family == AF_INET6
                            ? absl::StrCat("ipv6:[", ip.data(), "]:", number.data())
                            : absl::StrCat("ipv4:", ip.data(), ":", number.data()));
    }
  }
  return targets;
}

}  // namespace

bool IsSafeToRepeat(std::string_view method) {
  return std::ranges::find(kSafeToRepeat, method) != kSafeToRepeat.end();
}

absl::StatusOr<Endpoint> Endpoint::Create(std::string_view address,
                                          const std::optional<TlsOptions>& tls) {
  ABSL_RETURN_IF_ERROR(CheckAddress(address));
  ABSL_RETURN_IF_ERROR(CheckTls(tls.value_or(TlsOptions())));
  Endpoint endpoint;
  endpoint.address_ = address;
  endpoint.tls_ = tls;
  const std::string_view name = absl::StripPrefix(address, "dns:///");
  const size_t colon = name.rfind(':');
  endpoint.host_ = name.substr(0, colon);
  endpoint.port_ = colon == std::string_view::npos ? "443" : name.substr(colon + 1);
  return endpoint;
}

bool Endpoint::IsLoopback() const {
  return host_ == "localhost" || host_ == "[::1]" || host_ == "0.0.0.0" ||
         (host_.starts_with("127.") && IsIpAddress(host_));
}

bool Endpoint::IsSingle() const {
  if (IsList()) return !absl::StrContains(address_, ',');
  return IsLoopback() || IsIpAddress(host_) || address_.starts_with("unix:") ||
         address_.starts_with("unix-abstract:");
}

std::vector<std::string> Endpoint::Replicas() const {
  std::vector<std::string> targets;
  if (IsList()) {
    const std::string_view list = address_;
    const std::string_view scheme = list.substr(0, list.find(':') + 1);
    for (const std::string_view each : absl::StrSplit(list.substr(scheme.size()), ',')) {
      targets.push_back(absl::StrCat(scheme, each));
    }
  } else if (!IsProxied(host_)) {
    targets = Resolve(host_, port_);
  }
  std::ranges::sort(targets);
  return targets;
}

std::shared_ptr<grpc::Channel> Endpoint::Open(Route route, const std::string& replica) const {
  grpc::ChannelArguments arguments;
  arguments.SetServiceConfigJSON(ServiceConfig(route));
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 32 << 20);
  // A request that is larger than this is never retried, and the default is 256 KiB.
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, std::numeric_limits<int>::max());
  // The defaults are 1 s, 120 s and 30 s, but a replica is replaced in less than a second.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 500);
  // Finds a machine that has gone without closing its connections.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const bool resolved = !replica.empty() && !IsList();
  // gRPC would send even these through $https_proxy.
  if (IsLoopback() || resolved) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (tls_ && !tls_->server_name.empty()) {
    arguments.SetSslTargetNameOverride(tls_->server_name);
  } else if (resolved) {
    // The server's certificate is for the host's name, not for the replica's address.
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, absl::StrCat(host_, ":", port_));
  }
  const auto credentials = tls_ ? grpc::SslCredentials({.pem_root_certs = tls_->authorities,
                                                        .pem_private_key = tls_->key,
                                                        .pem_cert_chain = tls_->certificate})
                                : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(replica.empty() ? address_ : replica, credentials, arguments);
}

}  // namespace kiln::client_internal
