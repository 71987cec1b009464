// Tells a file's format from its first bytes.

#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/record/record.h"

namespace kiln {

// How much of a file the functions below want to see.
inline constexpr size_t kHeadBytes = 4096;

bool IsGzip(std::string_view head);

// For a file that is no record, the error says what it is instead and what to do about it.
absl::StatusOr<RecordFormat> DetectFormat(std::string_view head);

// Stricter than DetectFormat(), which treats any JSON object as a record.
bool StartsAsRecord(std::string_view head);

}  // namespace kiln
