#include "core/graph/manifest.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/reflection.h>
#include <google/protobuf/text_format.h>

#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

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

using Locations = google::protobuf::TextFormat::ParseInfoTree;

std::vector<int> LinesOf(const Locations& locations, int field_number, int count) {
  const auto* field = v1::Manifest::descriptor()->FindFieldByNumber(field_number);
  std::vector<int> lines;
  for (int index = 0; index < count; ++index) {
    const auto location = locations.GetFieldLocation(field, index);
    // The form `node: [{...}, {...}]` has one location for all of them.
    if (!location.ok()) return {};
    lines.push_back(location->full.start.line + 1);
  }
  return lines;
}

absl::Status CheckBeside(std::string_view field, std::string_view name) {
  if (!absl::StrContains(name, '/') && !absl::StrContains(name, '\0') && name != "." &&
      name != "..") {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(field, " must name a file beside the manifest, but is ", Quoted(name)));
}

}  // namespace

absl::StatusOr<v1::Manifest> ParseManifest(std::string_view text, ManifestLines* lines) {
  v1::Manifest manifest;
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  Locations locations;
  if (lines != nullptr) parser.WriteLocationsTo(&locations);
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
  ABSL_RETURN_IF_ERROR(CheckBeside("record", manifest.record()));
  ABSL_RETURN_IF_ERROR(CheckBeside("example", manifest.example()));
  if (!manifest.example().empty() && manifest.example() == manifest.record()) {
    return absl::InvalidArgumentError("example must be another file than the record");
  }
  if (lines != nullptr) {
    *lines = {LinesOf(locations, v1::Manifest::kInputFieldNumber, manifest.input_size()),
              LinesOf(locations, v1::Manifest::kNodeFieldNumber, manifest.node_size()),
              LinesOf(locations, v1::Manifest::kOutputFieldNumber, manifest.output_size())};
  }
  return manifest;
}

absl::Status CheckInputsAreWiredOnce(const v1::Manifest& manifest, const ManifestLines& lines) {
  using Node = v1::Manifest::Node;
  const auto* field = Node::descriptor()->FindFieldByNumber(Node::kInputsFieldNumber);
  for (int index = 0; index < manifest.node_size(); ++index) {
    absl::flat_hash_set<std::string> keys;
    // Reflection gives a map's entries as they were parsed.
    for (const auto& entry : Node::GetReflection()->GetRepeatedFieldRef<google::protobuf::Message>(
             manifest.node(index), field)) {
      const std::string key =
          entry.GetReflection()->GetString(entry, field->message_type()->map_key());
      if (keys.insert(key).second) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(lines.nodes.empty() ? "" : absl::StrCat("line ", lines.nodes[index], ": "),
                       "node ", index + 1, ": its input ", Quoted(key), " is wired twice"));
    }
  }
  return absl::OkStatus();
}

}  // namespace kiln
