#include "kiln/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <algorithm>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace kiln {
namespace {

using google::protobuf::Message;

// Protobuf's own limit. The server's is lower, and its refusal names it.
constexpr size_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:") || address.starts_with("0.0.0.0:");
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

// gRPC's own complaints about these reach only its log.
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

std::shared_ptr<grpc::Channel> MakeChannel(std::string_view address,
                                           const std::optional<TlsOptions>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 32 << 20);
  // A server starts in a fraction of the second that gRPC would wait before trying again.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  // gRPC would send even these through $https_proxy.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (tls && !tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  const auto credentials = tls ? grpc::SslCredentials({.pem_root_certs = tls->authorities,
                                                       .pem_private_key = tls->key,
                                                       .pem_cert_chain = tls->certificate})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(std::string(address), credentials, arguments);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Client::Connection>> Client::Connection::Create(
    std::string_view address, const ClientOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckAddress(address));
  ABSL_RETURN_IF_ERROR(CheckTls(options.tls.value_or(TlsOptions())));
  // gRPC aborts on metadata that is not printable.
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("a token is one word of printable ASCII");
  }
  auto connection = std::make_shared<Connection>();
  connection->channel_ = MakeChannel(address, options.tls);
  connection->timeout_ = options.timeout;
  connection->token_ = options.token;
  return connection;
}

absl::Status Client::Connection::Call(const std::string& method, const Message& request,
                                      Message& response, const CallOptions& options) const {
  if (const size_t bytes = request.ByteSizeLong(); bytes > kMaxMessageBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the request has ", bytes, " bytes, but a message holds at most ", kMaxMessageBytes));
  }
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Prepare(options, context);
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Message, Message>(channel_).PrepareUnaryCall(
      &context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return FromGrpc(status);
}

void Client::Connection::Prepare(const CallOptions& options, grpc::ClientContext& context) const {
  // gRPC takes a time before 1970 for no deadline at all.
  context.set_deadline(absl::ToChronoTime(std::max(Deadline(options), absl::UnixEpoch())));
  context.set_wait_for_ready(options.wait_for_ready);
  if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
}

absl::Time Client::Connection::Deadline(const CallOptions& options) const {
  return options.deadline.value_or(absl::Now() + timeout_);
}

}  // namespace kiln
