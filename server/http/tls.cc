#include "server/http/tls.h"

#include <boost/asio/buffer.hpp>
#include <boost/system/system_error.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

// Throws if OpenSSL refuses a file.
std::shared_ptr<HttpTls::Context> MakeContext(const Certificates& pem) {
  namespace asio = boost::asio;
  auto context = std::make_shared<HttpTls::Context>(HttpTls::Context::tls_server);
  SSL_CTX* native = context->native_handle();
  SSL_CTX_set_min_proto_version(native, TLS1_2_VERSION);
  SSL_CTX_set_options(native, SSL_OP_NO_RENEGOTIATION);
  // Sessions resume by tickets, whose key is the context's own, so none outlives a rotation.
  // OpenSSL refuses to resume one that has a client's certificate unless the context has an id.
  SSL_CTX_set_session_cache_mode(native, SSL_SESS_CACHE_OFF);
  const unsigned char id[] = "kiln";
  SSL_CTX_set_session_id_context(native, id, sizeof(id));
  context->use_certificate_chain(asio::buffer(pem.chain));
  context->use_private_key(asio::buffer(pem.key), HttpTls::Context::pem);
  if (!pem.authorities.empty()) {
    context->add_certificate_authority(asio::buffer(pem.authorities));
    context->set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
  }
  return context;
}

}  // namespace

absl::Status HttpTls::Refresh() {
  if (settings_.tls_cert_file.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(Certificates pem, Certificates::Read(settings_));
  if (pem == current_ && context() != nullptr) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(pem.Check(settings_));
  try {
    std::shared_ptr<Context> fresh = MakeContext(pem);
    absl::MutexLock lock(mutex_);
    context_.swap(fresh);
  } catch (const boost::system::system_error& error) {
    return Invalid("the TLS files: ", Printable(error.code().message()));
  }
  current_ = std::move(pem);
  return absl::OkStatus();
}

std::shared_ptr<HttpTls::Context> HttpTls::context() const {
  absl::MutexLock lock(mutex_);
  return context_;
}

}  // namespace kiln
