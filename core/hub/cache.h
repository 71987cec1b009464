// One model's part of the cache that Kiln shares with huggingface_hub:
//
//   models--OWNER--NAME/blobs/ETAG             a file's content
//                       snapshots/COMMIT/PATH  a relative link to its blob
//                       refs/REVISION          a commit
//                       trees/COMMIT.json      the list of a commit's files
//                       .no_exist/COMMIT/PATH  a mark that there is no such file
//   .locks/models--OWNER--NAME/ETAG.lock       held while that blob is written

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/hub/blob.h"
#include "core/hub/id.h"
#include "core/hub/listing.h"
#include "core/hub/progress.h"

namespace kiln::hub {

// Thread-safe, and safe beside other processes. Its readers write nothing.
class Cache {
 public:
  // How closely a cached file is compared with the listing.
  enum class Check : uint8_t { kSize, kHash };

  Cache(const std::filesystem::path& root, const Id& id);

  std::filesystem::path Folder(const std::string& commit) const;

  // The commit that the id's revision is, or was when it was last fetched.
  std::optional<std::string> ReadRef() const;
  absl::Status WriteRef(const std::string& commit) const;

  std::optional<Listing> ReadListing(const std::string& commit) const;
  absl::Status WriteListing(const std::string& commit, const Listing& listing) const;

  bool Holds(const std::string& commit, const std::string& path, const ListedFile& file,
             Check check) const;
  bool IsMarkedAbsent(const std::string& commit, const std::string& path) const;

  // Puts a file into a snapshot. It calls `download` for the bytes that the blob lacks, unless that
  // is whole already or another process finishes it meanwhile.
  absl::Status Add(const std::string& commit, const std::string& path, const ListedFile& file,
                   Check check, const Observer& observer,
                   absl::FunctionRef<absl::Status(PartialBlob&)> download) const;

  // Removes the partial blobs that Kiln left, and that no process is writing.
  void RemovePartialBlobs() const;

 private:
  absl::Status Write(const std::filesystem::path& file, std::string_view text) const;
  absl::Status MakeFolder(const std::filesystem::path& folder) const;
  absl::Status CannotWrite(const absl::Status& cause) const;
  absl::Status Download(const ListedFile& file,
                        absl::FunctionRef<absl::Status(PartialBlob&)> download) const;
  absl::Status Link(const std::filesystem::path& link, const std::filesystem::path& blob) const;

  const std::filesystem::path root_;
  const std::string revision_;
  const std::filesystem::path model_;
  const std::filesystem::path locks_;
};

}  // namespace kiln::hub
