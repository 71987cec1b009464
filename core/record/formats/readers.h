// One reader a format. Each fills the builder that it is given; tensors share `content` if they
// can.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/record/builder.h"
#include "core/record/input.h"
#include "core/record/record.h"
#include "core/record/syntax/parse.h"

namespace kiln {

absl::StatusOr<Record> ReadNamedMessagePack(const Bytes& content, RecordBuilder builder);
absl::StatusOr<Record> ReadJson(TextSource source, RecordBuilder builder);
absl::StatusOr<Record> ReadBincode(const Bytes& content, RecordBuilder builder);
absl::StatusOr<Record> ReadBurnpack(const Bytes& content, RecordBuilder builder);
absl::StatusOr<Record> ReadSafetensors(const Bytes& content, RecordBuilder builder);

}  // namespace kiln
