#include "core/hub/url.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors/invalid.h"

namespace kiln::hub {
namespace {

int UsualPort(bool tls) { return tls ? 443 : 80; }

// Only what cannot be sent is encoded, since a signature covers the target as it is written.
std::string AsTarget(std::string_view text) {
  return PercentEncode(text.substr(0, text.find('#')), "%/?:@!$&'()*+,;=[]");
}

}  // namespace

absl::StatusOr<Url> Url::Parse(std::string_view text) {
  Url url;
  url.tls = absl::StartsWithIgnoreCase(text, "https://");
  if (!url.tls && !absl::StartsWithIgnoreCase(text, "http://")) {
    return Invalid("expected a URL that begins with https:// or http://");
  }
  text.remove_prefix(text.find("//") + 2);
  std::string_view authority = text.substr(0, text.find_first_of("/?#"));
  text.remove_prefix(authority.size());
  url.target = absl::StrCat(text.starts_with('/') ? "" : "/", AsTarget(text));
  if (const size_t at = authority.rfind('@'); at != std::string::npos) {
    url.credentials = authority.substr(0, at);
    authority.remove_prefix(at + 1);
  }

  url.port = UsualPort(url.tls);
  if (const size_t colon = authority.rfind(':');
      colon != std::string::npos && !authority.ends_with(']')) {
    if (!absl::SimpleAtoi(authority.substr(colon + 1), &url.port) || url.port < 1 ||
        url.port > 65535) {
      return Invalid("expected a URL whose port is from 1 to 65535");
    }
    authority = authority.substr(0, colon);
  }
  const bool ipv6 = authority.starts_with('[') && authority.ends_with(']');
  url.host = absl::AsciiStrToLower(ipv6 ? authority.substr(1, authority.size() - 2) : authority);
  if (url.host.empty() || PercentEncode(url.host, ipv6 ? ":" : "") != url.host) {
    return Invalid("expected a URL whose host is a name or an address");
  }
  return url;
}

absl::StatusOr<Url> Url::Resolve(std::string_view reference) const {
  if (reference.starts_with("//")) return Parse(absl::StrCat(tls ? "https:" : "http:", reference));
  const size_t mark = reference.find_first_of(":/?#");
  if (mark != std::string::npos && reference[mark] == ':') return Parse(reference);
  std::string base = target.substr(0, target.find('?'));
  if (!reference.starts_with('?'))
    base.resize(reference.starts_with('/') ? 0 : base.rfind('/') + 1);
  Url url = *this;
  url.target = base + AsTarget(reference);
  return url;
}

std::string Url::Origin() const {
  return absl::StrCat(tls ? "https://" : "http://",
                      absl::StrContains(host, ':') ? absl::StrCat("[", host, "]") : host,
                      port == UsualPort(tls) ? "" : absl::StrCat(":", port));
}

std::string PercentEncode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || absl::StrContains(kept, c)) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

}  // namespace kiln::hub
