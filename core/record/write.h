// Writes a record as named MessagePack, JSON, burnpack or safetensors. Thread-safe.

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/record/output.h"
#include "core/record/record.h"

namespace kiln {

// Burn's PrecisionSettings: FP16 and INT16, FP32 and INT32, FP64 and INT64.
enum class Precision : uint8_t { kHalf, kFull, kDouble };

struct WriteOptions {
  RecordFormat format = RecordFormat::kSafetensors;
  bool gzip = false;
  // Applies to floats, rounded to nearest even, and to signed integers of 16 bits or more. Bytes,
  // unsigned integers and bools keep their type, as does every tensor without a precision.
  std::optional<Precision> precision;
  bool force = false;  // Whether to replace a file that exists.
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

// The bytes that WriteRecord() would write.
absl::StatusOr<std::string> SerializeRecord(const Record& record, const WriteOptions& options);

}  // namespace kiln
