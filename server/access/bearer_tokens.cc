#include "server/access/bearer_tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln {

BearerTokens::Hash BearerTokens::HashOf(std::string_view token) {
  Hash hash;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), hash.data());
  return hash;
}

absl::Status BearerTokens::Refresh() {
  if (!enabled()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(file_, 64 << 10));
  std::vector<Hash> hashes;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const std::string_view token = absl::StripAsciiWhitespace(line);
    if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(Printable(file_.native()) +
                                        ": a token is one line of printable ASCII, with no space");
    }
    hashes.push_back(HashOf(token));
  }
  if (hashes.empty()) return absl::InvalidArgumentError(Printable(file_.native()) + " is empty");
  absl::MutexLock lock(mutex_);
  hashes_ = std::move(hashes);
  return absl::OkStatus();
}

bool BearerTokens::Contain(std::string_view token) const {
  if (!enabled()) return false;
  const Hash offered = HashOf(token);
  absl::ReaderMutexLock lock(mutex_);
  return std::ranges::count_if(hashes_, [&](const Hash& hash) {
           return CRYPTO_memcmp(hash.data(), offered.data(), hash.size()) == 0;
         }) > 0;
}

}  // namespace kiln
