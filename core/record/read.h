// Reads a record in any format that Burn has written, or safetensors. Thread-safe.

#pragma once

#include <filesystem>
#include <map>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/files.h"
#include "core/record/record.h"

namespace kiln {

using Digests = std::map<std::filesystem::path, Digest>;

// The content decides the format, not the extension, except that an index of shards is known by its
// name. The record lives in memory of its own, so whatever happens to the file later cannot disturb
// it. `digests`, unless it is null, gains each file that was read.
//
// An error names the file, the tensor if there is one, and the cause. It is NOT_FOUND or
// PERMISSION_DENIED for a file that cannot be opened, RESOURCE_EXHAUSTED past a limit,
// UNIMPLEMENTED for an element type that Kiln lacks, and otherwise INVALID_ARGUMENT.
absl::StatusOr<Record> ReadRecord(const std::filesystem::path& file,
                                  const RecordLimits& limits = {}, Digests* digests = nullptr);

// The same for a file's content, which is copied.
absl::StatusOr<Record> ParseRecord(std::string_view content, const RecordLimits& limits = {});

// Whether the file starts as a record does, gzipped or not. Reads only a few KiB, so ReadRecord()
// may still refuse it. False for other JSON, such as a config.json, and for what cannot be read.
bool LooksLikeRecord(const std::filesystem::path& file);

// Those of `files` that look like records, in the same order. Where several of them are shards of
// an index that is among `files`, the index takes their place, at the end.
std::vector<std::filesystem::path> RecordsAmong(std::vector<std::filesystem::path> files);

}  // namespace kiln
