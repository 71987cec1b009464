#include "core/store/subfolders.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "core/os/files.h"
#include "core/record/syntax/parse.h"
#include "core/store/directory.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxListingBytes = 4 << 20;

// Loading reports what is wrong with a manifest.
struct NoErrors final : google::protobuf::io::ErrorCollector {
  void RecordError(int /*line*/, int /*column*/, std::string_view /*message*/) override {}
};

std::vector<fs::path> NamedByManifest(const std::string& text) {
  NoErrors errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  v1::Manifest manifest;
  if (!parser.ParseFromString(text, &manifest)) return {};
  std::vector<fs::path> folders = {fs::path(manifest.record()).parent_path(),
                                   manifest.text().tokenizer()};
  for (const v1::Manifest::Part& part : manifest.part()) {
    folders.push_back(fs::path(part.record()).parent_path());
  }
  return folders;
}

std::vector<fs::path> NamedByModules(const std::string& text) {
  const absl::StatusOr<RecordNode> modules = ParsePlainJson(text, {});
  std::vector<fs::path> folders;
  if (!modules.ok()) return folders;
  for (const RecordNode& module : modules->children()) {
    const RecordNode* path = module.Find("path");
    if (path == nullptr) continue;
    if (const auto* name = path->As<std::string>()) folders.emplace_back(*name);
  }
  return folders;
}

}  // namespace

std::set<fs::path> SubfoldersInUse(const fs::path& version) {
  if (ListFolder(version).value_or(FolderListing()).folders.empty()) return {};
  const bool has_manifest = HasManifest(version);
  const absl::StatusOr<std::string> text =
      ReadText(version / (has_manifest ? kManifestName : "modules.json"), kMaxListingBytes);
  std::set<fs::path> folders;
  if (!text.ok()) return folders;
  for (const fs::path& named : has_manifest ? NamedByManifest(*text) : NamedByModules(*text)) {
    const fs::path path = named.lexically_normal();
    std::error_code absent;
    if (!path.empty() && path != "." && path.is_relative() && *path.begin() != ".." &&
        fs::is_directory(version / path, absent)) {
      folders.insert(version / path);
    }
  }
  return folders;
}

}  // namespace kiln
