// An http or https URL.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln::hub {

// Errors do not quote a URL, which may hold a password or a signature.
struct Url {
  static absl::StatusOr<Url> Parse(std::string_view text);

  // Where `reference`, such as a redirect's Location, leads from here.
  absl::StatusOr<Url> Resolve(std::string_view reference) const;

  // SCHEME://HOST, with :PORT unless it is the scheme's own. Safe to log.
  std::string Origin() const;

  bool tls = false;
  // USER:PASSWORD, still percent-encoded. Usually empty.
  std::string credentials;
  // In lower case. An IPv6 address has no brackets.
  std::string host;
  int port = 0;
  // The path and the query, as they are sent.
  std::string target = "/";
};

// Percent-encodes all but letters, digits, "-._~" and the characters of `kept`.
std::string PercentEncode(std::string_view text, std::string_view kept = "");

}  // namespace kiln::hub
