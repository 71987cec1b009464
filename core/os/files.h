// A model's files as plain bytes and text. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/disk.h"

namespace kiln {

// An error of the operating system's, about `path`.
absl::Status FileError(int error, const std::filesystem::path& path);

// Whether anything has this path. A dangling link counts, so that the caller goes on to read it and
// reports the error.
bool IsThere(const std::filesystem::path& path);

// Whether listings pass over a file or folder of this name.
bool IsHiddenName(std::string_view name);

// What a folder holds, less its hidden names. Each list is in the order of the names.
struct FolderListing {
  // Everything that is not a folder or a link to one.
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> folders;
};

absl::StatusOr<FolderListing> ListFolder(const std::filesystem::path& folder);

// Calls `take` with each piece of a regular file, until it fails.
absl::Status ReadPieces(const std::filesystem::path& path, ByteSink take);

// The content of a UTF-8 file, without its byte order mark.
absl::StatusOr<std::string> ReadText(const std::filesystem::path& path, size_t max_bytes);

// Makes a change to a folder's entries durable.
absl::Status SyncFolder(const std::filesystem::path& folder, Disk& disk);

// A file's size and checksum, to detect a change in its content.
struct Digest {
  static absl::StatusOr<Digest> Of(const std::filesystem::path& path);

  void Add(std::string_view piece);
  friend bool operator==(const Digest&, const Digest&) = default;

  uint64_t size = 0;
  uint32_t crc = 0;
};

}  // namespace kiln
