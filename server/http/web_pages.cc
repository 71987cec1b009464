#include "server/http/web_pages.h"

#include <arpa/inet.h>

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "server/config/address.h"

namespace kiln {
namespace {

// Whether nobody else's DNS can lead a browser here by this name.
bool IsOwnHost(std::string_view authority, const Settings& settings) {
  const std::string host = absl::AsciiStrToLower(absl::StripSuffix(HostOf(authority), "."));
  in6_addr address;
  return host == "localhost" || host.ends_with(".localhost") ||
         inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1 ||
         host == absl::AsciiStrToLower(HostOf(settings.http_address));
}

absl::Status RefusePage(std::string_view header, std::string_view value,
                        std::string_view remedy = "") {
  return Refusal("web_page",
                 absl::PermissionDeniedError(absl::StrCat(
                     "a server without --token-file takes no calls from web pages, and ", header,
                     " is ", Quoted(value), remedy)));
}

}  // namespace

absl::Status CheckNotFromWebPage(const HttpHeaders& headers, const Settings& settings,
                                 bool loopback) {
  if (!settings.token_file.empty()) return absl::OkStatus();
  // Kiln serves no page, so no origin is its own.
  if (const std::string* origin = FindHeader(headers, "origin"))
    return RefusePage("Origin", *origin);
  // "none" is for an address that the user typed.
  const std::string* site = FindHeader(headers, "sec-fetch-site");
  if (site != nullptr && *site != "none") return RefusePage("Sec-Fetch-Site", *site);
  // After rebinding, a GET has neither header. Under TLS the certificate would not match. A server
  // on any other address is reached by names that it cannot know.
  const std::string* host = FindHeader(headers, "host");
  if (!loopback || !settings.tls_cert_file.empty() || host == nullptr ||
      IsOwnHost(*host, settings)) {
    return absl::OkStatus();
  }
  return RefusePage("Host", *host, "; call it as localhost, or by its IP address");
}

}  // namespace kiln
