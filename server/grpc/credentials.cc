#include "server/grpc/credentials.h"

#include <grpc/credentials.h>
#include <grpcpp/support/slice.h>

#include <span>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

using Processor = std::shared_ptr<grpc::AuthMetadataProcessor>;

// gRPC's core runs a processor on any credentials, but its C++ layer only on secure ones.
class Plaintext final : public grpc::ServerCredentials {
 public:
  Plaintext() : ServerCredentials(grpc_insecure_server_credentials_create()) {}

  // `processor` must not block, and gets no context.
  void SetAuthMetadataProcessor(const Processor& processor) override {
    const auto destroy = [](void* state) { delete static_cast<Processor*>(state); };
    grpc_server_credentials_set_auth_metadata_processor(
        c_creds(), {.process = Process, .destroy = destroy, .state = new Processor(processor)});
  }

 private:
  static void Process(void* state, grpc_auth_context* /*context*/, const grpc_metadata* metadata,
                      size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
    grpc::AuthMetadataProcessor::InputMetadata headers;
    for (const grpc_metadata& header : std::span(metadata, count)) {
      headers.emplace(grpc::StringRefFromSlice(&header.key),
                      grpc::StringRefFromSlice(&header.value));
    }
    const grpc::Status status =
        (*static_cast<Processor*>(state))->Process(headers, nullptr, nullptr, nullptr);
    done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.error_code()),
         status.error_message().c_str());
  }
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> PlaintextCredentials() {
  return std::make_shared<Plaintext>();
}

absl::Status TlsCredentials::Give(const Certificates& pem, Provider& provider) {
  if (!pem.authorities.empty()) {
    ABSL_RETURN_IF_ERROR(provider.UpdateRoot(pem.authorities));
  }
  return provider.UpdateIdentityKeyCertPair(
      std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{{pem.key, pem.chain}});
}

absl::Status TlsCredentials::Refresh() {
  if (settings_.tls_cert_file.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(Certificates pem, Certificates::Read(settings_));
  const bool first = current_ == Certificates();
  if (pem == current_ && !first) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(pem.Check(settings_));
  Provider trial;
  // gRPC's validation rejects a provider with no root certificate, so use the chain as the root.
  ABSL_RETURN_IF_ERROR(trial.UpdateRoot(pem.chain));
  ABSL_RETURN_IF_ERROR(Give(pem, trial));
  ABSL_RETURN_IF_ERROR(About("the TLS files", trial.ValidateCredentials()));
  ABSL_RETURN_IF_ERROR(Give(pem, *provider_));
  LOG_IF(INFO, !first) << "new connections use the new certificates";
  current_ = std::move(pem);
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> TlsCredentials::Get() const {
  if (settings_.tls_cert_file.empty()) return PlaintextCredentials();
  auto options = *grpc::experimental::TlsServerCredentialsOptions::Create(provider_);
  if (!settings_.tls_client_ca_file.empty()) {
    options.set_root_certificate_provider(provider_);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

}  // namespace kiln
