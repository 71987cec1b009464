#include "core/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set and not empty, or else `fallback`.
std::string Variable(std::initializer_list<const char*> names, std::string_view fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::string(fallback);
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToUpper(Variable(names));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

fs::path HomeFolder() {
  if (std::string home = Variable({"HOME"}); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> text{};
  getpwuid_r(getuid(), &entry, text.data(), text.size(), &found);
  return found == nullptr ? "/" : found->pw_dir;
}

// No shell expands the "~" of a variable that a Dockerfile or a pod sets.
fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = Variable(names, fallback.native());
  if (value == "~") return HomeFolder();
  return value.starts_with("~/") ? HomeFolder() / value.substr(2) : fs::path(value);
}

absl::StatusOr<std::string> ReadToken(const fs::path& home) {
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string source = "HF_TOKEN";
  if (const fs::path file = PathVariable({"HF_TOKEN_PATH"}, home / "token");
      token.empty() && IsThere(file)) {
    absl::StatusOr<std::string> text = ReadText(file, 16 << 10);
    ABSL_RETURN_IF_ERROR(About("the Hub's token (HF_TOKEN_PATH)", text.status()));
    token = *std::move(text);
    source = Printable(file.native());
  }
  absl::StripAsciiWhitespace(&token);
  if (std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return Invalid(source, ": expected one token, in ASCII and without spaces");
}

// OpenSSL looks under the prefix that it was built for, which is not the system's in a program that
// brings its own. These are the places of Debian and Alpine, Red Hat, and SUSE.
fs::path SystemAuthorities() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return {};
}

absl::StatusOr<Network> ReadNetwork() {
  Network network{.http_proxy = Variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}),
                  .https_proxy = Variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}),
                  .no_proxy = Variable({"no_proxy", "NO_PROXY"}),
                  .ca_file = Variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                  .ca_folder = Variable({"SSL_CERT_DIR"})};
  if (network.ca_file.empty() && network.ca_folder.empty()) network.ca_file = SystemAuthorities();
  if (const std::string text = Variable({"HF_HUB_DOWNLOAD_TIMEOUT"}); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds) || !(seconds > 0)) {
      return Invalid("HF_HUB_DOWNLOAD_TIMEOUT: expected a number of seconds, not ", Quoted(text));
    }
    network.read_timeout = std::min(absl::Seconds(seconds), absl::Hours(24));
  }
  return network;
}

// Whether an entry of no_proxy names the host of `url` or a domain above it, perhaps with its port.
bool Exempts(std::string_view entry, const Url& url) {
  if (entry == "*" || entry == url.host) return true;
  absl::ConsumePrefix(&entry, "*");
  absl::ConsumePrefix(&entry, ".");
  absl::ConsumeSuffix(&entry, absl::StrCat(":", url.port));
  return absl::EndsWithIgnoreCase(absl::StrCat(".", url.host), absl::StrCat(".", entry)) ||
         entry == absl::StrCat("[", url.host, "]");
}

}  // namespace

absl::StatusOr<std::optional<Url>> Network::ProxyFor(const Url& url) const {
  const std::string& text = url.tls ? https_proxy : http_proxy;
  if (text.empty()) return std::nullopt;
  for (const std::string_view entry :
       absl::StrSplit(no_proxy, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (Exempts(entry, url)) return std::nullopt;
  }
  const auto proxy = Url::Parse(absl::StrContains(text, "://") ? text : "http://" + text);
  if (proxy.ok() && !proxy->tls) return *proxy;
  return Invalid(url.tls ? "https_proxy" : "http_proxy",
                 ": expected http://[USER:PASSWORD@]HOST:PORT");
}

absl::StatusOr<Settings> Settings::FromEnvironment() {
  Settings settings;
  const absl::StatusOr<Url> endpoint =
      Url::Parse(Variable({"HF_ENDPOINT"}, "https://huggingface.co"));
  ABSL_RETURN_IF_ERROR(About("HF_ENDPOINT", endpoint.status()));
  if (!endpoint->credentials.empty()) {
    return Invalid("HF_ENDPOINT: expected a URL without a user's name; give a token as HF_TOKEN");
  }
  settings.endpoint = *endpoint;
  while (settings.endpoint.target.ends_with('/')) settings.endpoint.target.pop_back();

  const fs::path home =
      PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  const fs::path cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  std::error_code error;
  settings.cache = fs::absolute(cache, error);
  if (error) return FileError(error.value(), cache);

  settings.offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (!settings.offline && !IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    ABSL_ASSIGN_OR_RETURN(settings.token, ReadToken(home));
  }
  settings.progress_bars = !IsOn({"HF_HUB_DISABLE_PROGRESS_BARS"});
  ABSL_ASSIGN_OR_RETURN(settings.network, ReadNetwork());
  return settings;
}

}  // namespace kiln::hub
