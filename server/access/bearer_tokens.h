// The bearer tokens in a file.

#pragma once

#include <array>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

// Thread-safe. The file has one token per line, so that an old and a new token can both work for a
// while. Only their hashes are kept, and no message shows a token.
class BearerTokens {
 public:
  // With an empty path there are none.
  explicit BearerTokens(std::filesystem::path file) : file_(std::move(file)) {}

  bool enabled() const { return !file_.empty(); }

  // Reads the file. After a failure the tokens are as they were.
  absl::Status Refresh();

  // Constant-time: the duration does not reveal how close `token` is to a valid token.
  bool Contain(std::string_view token) const;

 private:
  using Hash = std::array<unsigned char, 32>;
  static Hash HashOf(std::string_view token);

  const std::filesystem::path file_;
  mutable absl::Mutex mutex_;
  std::vector<Hash> hashes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
