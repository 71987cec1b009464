// One writer a format. Each holds at most one converted tensor in memory at a time.

#pragma once

#include "absl/status/status.h"
#include "core/os/disk.h"
#include "core/record/record.h"
#include "core/record/write.h"

namespace kiln {

// MessagePack or JSON, as `options` say.
absl::Status WriteNamed(const Record& record, const WriteOptions& options, ByteSink sink);
absl::Status WriteBurnpack(const Record& record, const WriteOptions& options, ByteSink sink);
absl::Status WriteSafetensors(const Record& record, const WriteOptions& options, ByteSink sink);

}  // namespace kiln
