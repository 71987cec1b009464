// A version's files as one run of bytes, which is how Upload and Export carry them. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/os/disk.h"
#include "core/repository/model_version.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

// Returns the next bytes, which are valid until the next call. Empty at the end.
using NextBytes = absl::FunctionRef<absl::StatusOr<std::string_view>()>;

// Checks the files' names, their number, and that together they have at most `max_bytes`.
absl::Status CheckFiles(const v1::VersionFiles& header, size_t max_bytes);

// Writes the files into `folder`, durably. Fails unless exactly their bytes come.
absl::Status ReceiveFiles(const v1::VersionFiles& header, NextBytes next,
                          const std::filesystem::path& folder, Disk& disk);

// A version's files. It does not keep the version in memory.
class Export {
 public:
  static absl::StatusOr<Export> Of(const ModelVersion& model, bool subfolders);

  const v1::VersionFiles& header() const { return header_; }

  // Reads the files into `sink`. Fails, perhaps after sending some bytes, if a file that the
  // version was loaded from has changed.
  absl::Status Send(ByteSink sink) const;

 private:
  struct File {
    uint64_t size;
    // Only if the version was loaded from it.
    std::optional<uint32_t> crc;
  };

  v1::VersionFiles header_;
  std::filesystem::path folder_;
  std::map<std::string, File> files_;
};

}  // namespace kiln
