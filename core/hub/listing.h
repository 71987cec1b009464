// The files of one commit, as the Hub lists them and as its cache keeps that list. Thread-safe.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln::hub {

struct ListedFile {
  // The hash of its content, which names its blob in the cache.
  const std::string& etag() const { return sha256.empty() ? git_hash : sha256; }

  uint64_t size = 0;
  // The SHA-1 of Git's blob, which for a large file is only a pointer.
  std::string git_hash;
  // Both are empty, unless the file is large.
  std::string sha256;
  std::string xet_hash;
};

// By path. Whatever this file parses has only paths that stay inside their folder, and hashes that
// are hexadecimal.
using Listing = std::map<std::string, ListedFile>;

// Adds the files of one page of the Hub's listing. PERMISSION_DENIED if the Hub hides their hashes,
// as it does for a gated model.
absl::Status AddPage(std::string_view json, Listing& listing);

// The form of the cache's trees/COMMIT.json.
absl::StatusOr<Listing> ParseCachedListing(std::string_view json);
std::string FormatCachedListing(const Listing& listing);

// The commit in the Hub's description of a revision.
absl::StatusOr<std::string> ParseRevision(std::string_view json);

}  // namespace kiln::hub
