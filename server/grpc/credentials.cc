#include "server/grpc/credentials.h"

#include <grpc/credentials.h>
#include <grpcpp/support/slice.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "core/model/files.h"
#include "core/tensor/text.h"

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

absl::StatusOr<std::string> ReadPem(std::string_view flag, const std::filesystem::path& file) {
  if (file.empty()) return "";
  absl::StatusOr<std::string> text = ReadText(file, 4 << 20);
  ABSL_RETURN_IF_ERROR(About(flag, text.status()));
  return text;
}

// Null unless `pem` holds one. OpenSSL would otherwise ask at the terminal for a key's password.
template <typename T>
auto Parse(std::string_view pem, T* (*read)(BIO*, T**, pem_password_cb*, void*), void (*free)(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return std::unique_ptr<T, void (*)(T*)>(read(input.get(), nullptr, no_password, nullptr), free);
}

absl::Status CheckPair(std::string_view chain, std::string_view key_text) {
  const absl::Cleanup forget = ERR_clear_error;
  const auto certificate = Parse(chain, PEM_read_bio_X509, X509_free);
  const auto key = Parse(key_text, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (certificate == nullptr) {
    return absl::InvalidArgumentError("--tls-cert-file does not hold a certificate as PEM");
  }
  if (key == nullptr) {
    return absl::InvalidArgumentError("--tls-key-file does not hold an unencrypted key as PEM");
  }
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return absl::OkStatus();
  return absl::InvalidArgumentError("--tls-key-file is not the key of --tls-cert-file");
}

}  // namespace

std::shared_ptr<grpc::ServerCredentials> PlaintextCredentials() {
  return std::make_shared<Plaintext>();
}

absl::Status Certificates::Pem::GiveTo(Provider& provider) const {
  if (!authorities.empty()) {
    ABSL_RETURN_IF_ERROR(provider.UpdateRoot(authorities));
  }
  return provider.UpdateIdentityKeyCertPair(
      std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{{key, chain}});
}

absl::Status Certificates::Refresh() {
  if (settings_.tls_cert_file.empty()) return absl::OkStatus();
  Pem pem;
  ABSL_ASSIGN_OR_RETURN(pem.chain, ReadPem("--tls-cert-file", settings_.tls_cert_file));
  ABSL_ASSIGN_OR_RETURN(pem.key, ReadPem("--tls-key-file", settings_.tls_key_file));
  ABSL_ASSIGN_OR_RETURN(pem.authorities,
                        ReadPem("--tls-client-ca-file", settings_.tls_client_ca_file));
  const bool first = current_ == Pem();
  if (pem == current_ && !first) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckPair(pem.chain, pem.key));
  if (!settings_.tls_client_ca_file.empty() &&
      Parse(pem.authorities, PEM_read_bio_X509, X509_free) == nullptr) {
    return absl::InvalidArgumentError("--tls-client-ca-file does not hold a certificate as PEM");
  }
  Provider trial;
  // gRPC finds fault with a provider that has no root, so the chain stands in for one.
  ABSL_RETURN_IF_ERROR(trial.UpdateRoot(pem.chain));
  ABSL_RETURN_IF_ERROR(pem.GiveTo(trial));
  ABSL_RETURN_IF_ERROR(About("the TLS files", trial.ValidateCredentials()));
  ABSL_RETURN_IF_ERROR(pem.GiveTo(*provider_));
  LOG_IF(INFO, !first) << "new connections use the new certificates";
  current_ = std::move(pem);
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> Certificates::Credentials() const {
  if (settings_.tls_cert_file.empty()) return PlaintextCredentials();
  auto options = *grpc::experimental::TlsServerCredentialsOptions::Create(provider_);
  if (!settings_.tls_client_ca_file.empty()) {
    options.set_root_certificate_provider(provider_);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

}  // namespace kiln
