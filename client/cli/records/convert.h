// `kiln convert`: a record in another format or precision, or in another record's structure.
// Thread-safe.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/record/record.h"
#include "core/record/write.h"

namespace kiln {

// WriteRecord(), except that burnpack and safetensors get the paths that today's Burn looks for.
absl::Status ConvertRecord(const Record& source, const std::filesystem::path& file,
                           const WriteOptions& options, const RecordLimits& limits, Disk& disk);

// Writes `pattern` with the values of `source`, for when `source` lacks the names, constants or ids
// that the program to load it needs. Tensors are matched by path, or in order if `source` has no
// names; each must have its match, of the same shape. The precision defaults to the pattern's.
// Refuses a `source` that holds scalars, as an optimizer's record does.
absl::Status ConvertRecordLike(const Record& source, const Record& pattern,
                               const std::filesystem::path& file, WriteOptions options,
                               const RecordLimits& limits, Disk& disk);

// What has changed in Burn since it saved `record`, for the modules that `record` holds: a
// sentence each, for whoever takes it to a newer Burn.
std::vector<std::string> ChangesSince(const Record& record);

}  // namespace kiln
