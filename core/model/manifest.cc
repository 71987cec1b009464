#include "core/model/manifest.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

constexpr int kFormat = 1;

struct FirstError final : google::protobuf::io::ErrorCollector {
  void RecordError(int line, int column, std::string_view message) override {
    if (!text.empty()) return;
    if (line >= 0) text = absl::StrCat("line ", line + 1, ", column ", column + 1, ": ");
    absl::StrAppend(&text, Printable(message.substr(0, 300)));
  }

  std::string text;
};

}  // namespace

absl::StatusOr<v1::Manifest> ParseManifest(std::string_view text) {
  v1::Manifest manifest;
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  const bool parsed = parser.ParseFromString(text, &manifest);
  // A newer format explains any syntax error that follows it.
  if (manifest.format() > kFormat) {
    return absl::UnimplementedError(absl::StrCat(
        "format ", manifest.format(), " needs a newer Kiln; this one reads format ", kFormat));
  }
  if (!parsed) return absl::InvalidArgumentError(error.text);
  if (manifest.format() == 0) {
    return absl::InvalidArgumentError(absl::StrCat("the line `format: ", kFormat, "` is missing"));
  }
  const std::string& record = manifest.record();
  if (absl::StrContains(record, '/') || absl::StrContains(record, '\0') || record == "." ||
      record == "..") {
    return absl::InvalidArgumentError(
        absl::StrCat("record must name a file beside the manifest, but is ", Quoted(record)));
  }
  return manifest;
}

}  // namespace kiln
