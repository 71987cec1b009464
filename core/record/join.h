// Makes one record of several, whose data it shares.

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/record/builder.h"
#include "core/record/record.h"

namespace kiln {

// The result has the format and the metadata of the first record. Not thread-safe.
class RecordJoiner {
 public:
  // The limits hold for all the records together.
  explicit RecordJoiner(const RecordLimits& limits) : builder_(limits) {}

  // Puts the record's tensors under `path`, or with an empty one at the root. The format and the
  // version of Burn decide how weights are read, so they must be those of the first record.
  absl::Status Add(const Record& record, std::string_view path = "");

  // Refuses two tensors with one path.
  absl::StatusOr<Record> Finish() &&;

 private:
  RecordBuilder builder_;
  // Set by the first record.
  std::optional<std::string> burn_version_;
};

}  // namespace kiln
