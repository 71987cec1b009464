// How connections are secured.

#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>

#include <memory>

#include "absl/status/status.h"
#include "server/access/certificates.h"
#include "server/config/settings.h"

namespace kiln {

// No TLS. Unlike gRPC's insecure credentials, these accept an AuthMetadataProcessor.
std::shared_ptr<grpc::ServerCredentials> PlaintextCredentials();

// Not thread-safe, though gRPC may use its credentials while it is refreshed.
//
// gRPC can watch the files itself, but accepts a key that does not belong to the certificate, as in
// the middle of a rotation, and then refuses every connection.
class TlsCredentials {
 public:
  // `settings` must outlive it.
  explicit TlsCredentials(const Settings& settings) : settings_(settings) {}

  // Reads the files, for new connections to use. After a failure, the previous certificate stays in
  // use.
  absl::Status Refresh();

  // Plaintext credentials if the settings name no certificate.
  std::shared_ptr<grpc::ServerCredentials> Get() const;

 private:
  using Provider = grpc::experimental::InMemoryCertificateProvider;

  static absl::Status Give(const Certificates& pem, Provider& provider);

  const Settings& settings_;
  const std::shared_ptr<Provider> provider_ = std::make_shared<Provider>();
  Certificates current_;
};

}  // namespace kiln
