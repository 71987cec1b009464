// A file's content on its way into the cache, where its hash names it.

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/hub/listing.h"

struct evp_md_ctx_st;

namespace kiln::hub {

// The hash that the Hub lists for a file. Not thread-safe.
class ContentHash {
 public:
  explicit ContentHash(const ListedFile& file);

  void Add(std::string_view piece);
  // In hexadecimal. Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Whether the file at `path` has the listed hash.
bool HasContent(const std::filesystem::path& path, const ListedFile& file);

// The etag of the blob that `path` is an unfinished download of, if Kiln wrote it.
std::optional<std::string> EtagOfPartialBlob(const std::filesystem::path& path);

// Unless it is finished, its bytes stay on disk for the next one to go on from. Hold the blob's
// lock for as long as it lives. Not thread-safe.
class PartialBlob {
 public:
  // `folder` is that of the blobs.
  static absl::StatusOr<std::unique_ptr<PartialBlob>> Open(const std::filesystem::path& folder,
                                                           const ListedFile& file);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  uint64_t size() const { return size_; }
  uint64_t missing() const { return file_.size - size_; }

  // DATA_LOSS, discarding all, if that passes the listed size.
  absl::Status Append(std::string_view piece);
  // Starts again from the first byte.
  absl::Status Discard();
  // Makes it the blob, durably. DATA_LOSS, discarding all, if its hash is wrong.
  absl::Status Finish();

 private:
  PartialBlob(const std::filesystem::path& folder, const ListedFile& file);

  const ListedFile file_;
  const std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  ContentHash hash_;
};

}  // namespace kiln::hub
