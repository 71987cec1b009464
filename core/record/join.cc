#include "core/record/join.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

std::string DescribeOrigin(RecordFormat format, std::string_view burn_version) {
  return absl::StrCat(Name(format), burn_version.empty() ? "" : " of Burn ",
                      Printable(burn_version));
}

}  // namespace

absl::Status RecordJoiner::Add(const Record& record, std::string_view path) {
  if (record.positional()) return Invalid("it has no names, so it cannot be joined with another");
  if (!burn_version_) {
    burn_version_ = record.burn_version();
    builder_.encoding() = record.encoding();
    builder_.metadata() = record.metadata();
  }
  const RecordFormat format = builder_.encoding().format;
  if (record.format() != format || record.burn_version() != *burn_version_) {
    return Invalid("it is ", DescribeOrigin(record.format(), record.burn_version()),
                   ", but the first file of weights is ", DescribeOrigin(format, *burn_version_));
  }
  for (RecordTensor entry : record.tensors()) {
    if (!path.empty()) entry.path = absl::StrCat(path, entry.path == "." ? "" : "." + entry.path);
    ABSL_RETURN_IF_ERROR(builder_.Add(std::move(entry)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Record> RecordJoiner::Finish() && { return std::move(builder_).FinishFromPaths(); }

}  // namespace kiln
