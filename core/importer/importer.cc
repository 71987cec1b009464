#include "core/importer/importer.h"

#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/importer/burn/chain.h"
#include "core/importer/hugging_face/folder.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"
#include "core/os/files.h"
#include "core/record/read.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.json";

absl::StatusOr<fs::path> ChooseRecord(const fs::path& folder, const Config& config,
                                      const fs::path& example) {
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, ListFolder(folder));
  std::vector<fs::path> records = RecordsAmong(listing.files);
  std::error_code absent;
  std::erase_if(records,
                [&](const fs::path& file) { return fs::equivalent(file, example, absent); });
  if (IsHuggingFaceFolder(folder, config)) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> record,
                          ChooseHuggingFaceRecord(folder, config, records));
    if (record) return *record;
  }
  if (records.size() == 1) return records.front();
  std::vector<std::string> names;
  names.reserve(records.size());
  for (const fs::path& file : records) names.push_back(file.filename());
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(folder.native()),
                   records.empty() ? " holds no record; give a record, or the folder that it is in"
                                   : " holds several records; give one of them: " +
                                         ListNames({names.begin(), names.end()})));
}

absl::StatusOr<Record> ReadExample(const fs::path& file, const fs::path& record) {
  ABSL_ASSIGN_OR_RETURN(Record example, ReadRecord(file));
  const bool clashes = file.filename() == record.filename();
  if (example.format() == RecordFormat::kSafetensors && !clashes) return example;
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(file.native()), ": an example ",
                   clashes ? "needs another name than the record's" : "must be safetensors"));
}

}  // namespace

absl::StatusOr<Draft> DraftManifest(const fs::path& path, DType precision,
                                    const fs::path& example_file) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) return FileError(error.value(), path);
  const fs::path folder = is_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
  const absl::StatusOr<Config> read = Config::ReadIfThere(folder / kConfigFile);
  const Config config = read.value_or(Config());

  Draft draft = {.record = path};
  if (is_folder || path.filename() == kConfigFile) {
    const absl::StatusOr<fs::path> chosen = ChooseRecord(folder, config, example_file);
    if (!chosen.ok()) return read.ok() ? chosen.status() : read.status();
    draft.record = *chosen;
  }
  ABSL_ASSIGN_OR_RETURN(const Record record, ReadRecord(draft.record));

  ManifestWriter writer;
  std::optional<Record> example;
  if (!example_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(example, ReadExample(example_file, draft.record));
    writer.SetExample(example_file.filename().native());
  }
  // Beside a record of Burn's, a config is only a hint, even one that was copied from the Hub.
  const bool foreign =
      record.format() == RecordFormat::kSafetensors && record.burn_version().empty();
  if (foreign && !read.ok()) return read.status();
  if (foreign && IsHuggingFaceFolder(folder, config)) {
    ABSL_ASSIGN_OR_RETURN(draft.summary,
                          WriteHuggingFace({folder, config, record}, draft.record, writer));
  } else {
    const absl::StatusOr<std::string> summary =
        WriteChain(record, config, example ? &*example : nullptr, writer);
    if (!summary.ok()) return About(Printable(draft.record.native()), summary.status());
    draft.summary = *summary;
  }
  draft.manifest = writer.Text(draft.record.filename().native(), precision);
  draft.assumed = writer.assumed();
  draft.left_out = writer.left_out();
  return draft;
}

}  // namespace kiln
