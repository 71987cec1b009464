#include "core/draft/draft.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/draft/chain.h"
#include "core/draft/config.h"
#include "core/draft/hugging_face/registry.h"
#include "core/draft/writer.h"
#include "core/record/read.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kHuggingFaceRecord = "model.safetensors";

// A link that leads nowhere counts, so that reading it says what is wrong.
bool IsThere(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

// In the order of their names.
absl::StatusOr<std::vector<fs::path>> RecordsIn(const fs::path& folder, const fs::path& example) {
  std::vector<fs::path> records;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& file = entry->path();
    std::error_code absent;
    if (!file.filename().native().starts_with('.') && LooksLikeRecord(file) &&
        !fs::equivalent(file, example, absent)) {
      records.push_back(file);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), Printable(folder.native()));
  std::ranges::sort(records);
  return records;
}

absl::Status NoHuggingFaceRecord(const fs::path& folder) {
  std::string_view cause = "it has no model.safetensors";
  if (IsThere(folder / "model.safetensors.index.json")) {
    cause = "its weights are in shards; save them as one file, with a larger max_shard_size";
  } else if (IsThere(folder / "pytorch_model.bin")) {
    cause = "its weights are a pickle, pytorch_model.bin; save them as model.safetensors";
  }
  return absl::InvalidArgumentError(absl::StrCat(Printable(folder.native()), ": ", cause));
}

absl::StatusOr<fs::path> ChooseRecord(const fs::path& folder, const Config& config,
                                      const fs::path& example) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> records, RecordsIn(folder, example));
  if (IsHuggingFaceConfig(config)) {
    if (IsThere(folder / kHuggingFaceRecord)) return folder / kHuggingFaceRecord;
    const auto is_safetensors = [](const fs::path& file) {
      return file.extension() == ".safetensors";
    };
    if (records.size() != 1 && std::ranges::all_of(records, is_safetensors)) {
      ABSL_RETURN_IF_ERROR(FindArchitecture(config).status());
      return NoHuggingFaceRecord(folder);
    }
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
  if (error) return absl::ErrnoToStatus(error.value(), Printable(path.native()));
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
  if (foreign && IsHuggingFaceConfig(config)) {
    ABSL_ASSIGN_OR_RETURN(const Architecture architecture, FindArchitecture(config));
    ABSL_ASSIGN_OR_RETURN(draft.summary,
                          WriteHuggingFace(architecture, {folder, config, record}, writer));
    writer.Introduce(
        absl::StrCat("Written by kiln init, from a Hugging Face folder: ", draft.summary, "."));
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
