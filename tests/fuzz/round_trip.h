// What must hold of every record that a reader accepts, whatever bytes it came from. The fuzzers
// and the seeded properties both check it.

#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/record/input.h"
#include "core/record/read.h"
#include "core/record/write.h"
#include "tests/support/records.h"

namespace kiln::test {

// The path, spec and data of each tensor, sorted.
inline auto Contents(const Record& record, bool with_paths) {
  std::vector<std::tuple<std::string, std::string, std::string_view>> contents;
  for (const RecordTensor& entry : record.tensors()) {
    contents.emplace_back(with_paths ? entry.path : "", absl::StrCat(entry.tensor.spec()),
                          ViewOf(entry.tensor));
  }
  std::ranges::sort(contents);
  return contents;
}

// Writing the record as `format` is either refused for a documented reason or loses no tensor.
inline absl::Status CheckRoundTrip(const Record& record, RecordFormat format) {
  const absl::StatusOr<std::string> file = SerializeRecord(record, {.format = format});
  if (absl::IsFailedPrecondition(file.status()) || absl::IsOutOfRange(file.status())) {
    return absl::OkStatus();
  }
  if (!file.ok()) return file.status();
  // A dot in a key becomes a level of nesting in the formats that store only paths.
  const absl::StatusOr<Record> again = ParseRecord(*file, {.nesting = 4096});
  if (!again.ok()) return About(Name(format), again.status());
  // Burnpack has paths of its own for an optimizer's state.
  const bool with_paths = format != RecordFormat::kBurnpack || format == record.format();
  if (Contents(record, with_paths) == Contents(*again, with_paths)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(Name(format), " changed a tensor"));
}

// `content` is either refused in one printable line, or survives every writer.
inline absl::Status CheckContent(std::string_view content, const RecordLimits& limits) {
  const absl::StatusOr<Record> record = ParseRecord(content, limits);
  if (!record.ok()) {
    const std::string_view message = record.status().message();
    if (!message.empty() && Printable(message) == message) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("unfit for a terminal: ", Printable(message)));
  }
  for (const RecordFormat format : {RecordFormat::kNamedMessagePack, RecordFormat::kJson,
                                    RecordFormat::kBurnpack, RecordFormat::kSafetensors}) {
    if (absl::Status status = CheckRoundTrip(*record, format); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace kiln::test
