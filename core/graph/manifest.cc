#include "core/graph/manifest.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/reflection.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/errors/invalid.h"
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

bool StaysInFolder(std::string_view path) {
  const std::vector<std::string_view> names = absl::StrSplit(path, '/');
  return std::ranges::none_of(names, [](std::string_view name) {
    return name.empty() || name == "." || name == ".." || absl::StrContains(name, '\0');
  });
}

absl::Status CheckWeightsFile(std::string_view field, std::string_view path) {
  if (StaysInFolder(path)) return absl::OkStatus();
  return Invalid(field, " must name a file beside the manifest or in a subfolder, but is ",
                 Quoted(path));
}

absl::Status CheckFileNames(const v1::Manifest& manifest) {
  if (!manifest.record().empty()) {
    ABSL_RETURN_IF_ERROR(CheckWeightsFile("record", manifest.record()));
  }
  for (const v1::Manifest::Part& part : manifest.part()) {
    ABSL_RETURN_IF_ERROR(CheckWeightsFile("a part's record", part.record()));
    if (part.record() == manifest.record() || part.record() == manifest.example()) {
      return Invalid("a part must be another file than the record and the example");
    }
    if (part.path().empty() || part.path().starts_with('.') || part.path().ends_with('.')) {
      return Invalid("part ", Quoted(part.record()), " needs a path, such as \"head\", but has ",
                     Quoted(part.path()));
    }
  }
  if (const std::string& folder = manifest.text().tokenizer();
      !folder.empty() && !StaysInFolder(folder)) {
    return Invalid("text: tokenizer must name a subfolder of the manifest's, but is ",
                   Quoted(folder));
  }
  const std::string& example = manifest.example();
  if (example.empty()) return absl::OkStatus();
  if (!StaysInFolder(example) || absl::StrContains(example, '/')) {
    return Invalid("example must name a file beside the manifest, but is ", Quoted(example));
  }
  if (example == manifest.record()) return Invalid("example must be another file than the record");
  return absl::OkStatus();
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
  ABSL_RETURN_IF_ERROR(CheckFileNames(manifest));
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
