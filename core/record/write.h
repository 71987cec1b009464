// Writes a record as named MessagePack, JSON, burnpack or safetensors. Thread-safe.

#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "core/os/disk.h"
#include "core/record/precision.h"
#include "core/record/record.h"

namespace kiln {

struct WriteOptions {
  RecordFormat format = RecordFormat::kSafetensors;
  bool gzip = false;
  std::optional<Precision> precision;  // Without one, every tensor keeps its type.
  bool force = false;                  // Whether to replace a file that exists.
};

// The format that a file's extension names: .mpk, .json, either with .gz, .bpk or .safetensors.
absl::StatusOr<WriteOptions> WriteOptionsFor(const std::filesystem::path& file);

// Either the whole file appears or nothing changes. Parameter ids and constants survive where the
// format has a place for them. To write plain tensors, see MakeRecord().
//
// An error names the file, the tensor if there is one, and the cause. It is ALREADY_EXISTS without
// `force`, OUT_OF_RANGE for a value that the precision cannot hold, and FAILED_PRECONDITION if the
// format needs what the record lacks.
absl::Status WriteRecord(const Record& record, const std::filesystem::path& file,
                         const WriteOptions& options, Disk& disk = Disk::Real());

// Gives `sink` the bytes that WriteRecord() writes.
absl::Status EncodeRecord(const Record& record, const WriteOptions& options, ByteSink sink);

}  // namespace kiln
