// A version's files as one run of bytes, which is how Upload and Export carry them. Thread-safe.

#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/record/output.h"
#include "core/runtime/served.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

// The next bytes, valid until it is called again; none at the end.
using NextBytes = absl::FunctionRef<absl::StatusOr<std::string_view>()>;

// Checks the files' names, their number, and that together they have at most `max_bytes`.
absl::Status CheckFiles(const v1::VersionFiles& header, size_t max_bytes);

// Writes the files into `folder`, durably. Fails unless exactly their bytes come.
absl::Status ReceiveFiles(const v1::VersionFiles& header, NextBytes next,
                          const std::filesystem::path& folder, Disk& disk);

// The files that a version was loaded from. It does not keep the version in memory.
class Export {
 public:
  explicit Export(const Served& model);

  const v1::VersionFiles& header() const { return header_; }

  // Reads them again. By the end it has failed if they have changed.
  absl::Status Send(ByteSink sink) const;

 private:
  v1::VersionFiles header_;
  std::filesystem::path folder_;
  std::map<std::string, Digest> digests_;
};

}  // namespace kiln
