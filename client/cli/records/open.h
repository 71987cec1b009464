// Reads a record that a command line names. Thread-safe.

#pragma once

#include <string>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "client/cli/terminal/paths.h"
#include "core/record/read.h"

namespace kiln {

// ReadRecord(), with a suggestion if the file's name is misspelled.
inline absl::StatusOr<Record> OpenRecord(const std::string& file, const RecordLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckExists(file));
  return ReadRecord(file, limits);
}

}  // namespace kiln
