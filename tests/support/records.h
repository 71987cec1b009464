// Records as bytes in memory.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "core/record/write.h"

namespace kiln::test {

inline absl::StatusOr<std::string> SerializeRecord(const Record& record,
                                                   const WriteOptions& options) {
  std::string content;
  ABSL_RETURN_IF_ERROR(EncodeRecord(record, options, [&](std::string_view bytes) {
    content += bytes;
    return absl::OkStatus();
  }));
  return content;
}

}  // namespace kiln::test
