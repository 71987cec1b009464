#include "server/access/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <memory>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln {
namespace {

absl::StatusOr<std::string> ReadPem(std::string_view flag, const std::filesystem::path& file) {
  if (file.empty()) return "";
  absl::StatusOr<std::string> text = ReadText(file, 4 << 20);
  ABSL_RETURN_IF_ERROR(About(flag, text.status()));
  return text;
}

// Null unless `pem` holds a T. The password callback keeps OpenSSL from prompting at the terminal
// for an encrypted key.
template <typename T>
auto ParsePem(std::string_view pem, T* (*read)(BIO*, T**, pem_password_cb*, void*),
              void (*free)(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return std::unique_ptr<T, void (*)(T*)>(read(input.get(), nullptr, no_password, nullptr), free);
}

absl::Status CheckPair(std::string_view chain, std::string_view key_text) {
  const absl::Cleanup forget = ERR_clear_error;
  const auto certificate = ParsePem(chain, PEM_read_bio_X509, X509_free);
  const auto key = ParsePem(key_text, PEM_read_bio_PrivateKey, EVP_PKEY_free);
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

absl::StatusOr<Certificates> Certificates::Read(const Settings& settings) {
  Certificates pem;
  ABSL_ASSIGN_OR_RETURN(pem.chain, ReadPem("--tls-cert-file", settings.tls_cert_file));
  ABSL_ASSIGN_OR_RETURN(pem.key, ReadPem("--tls-key-file", settings.tls_key_file));
  ABSL_ASSIGN_OR_RETURN(pem.authorities,
                        ReadPem("--tls-client-ca-file", settings.tls_client_ca_file));
  return pem;
}

absl::Status Certificates::Check(const Settings& settings) const {
  ABSL_RETURN_IF_ERROR(CheckPair(chain, key));
  if (!settings.tls_client_ca_file.empty() &&
      ParsePem(authorities, PEM_read_bio_X509, X509_free) == nullptr) {
    return absl::InvalidArgumentError("--tls-client-ca-file does not hold a certificate as PEM");
  }
  return absl::OkStatus();
}

}  // namespace kiln
