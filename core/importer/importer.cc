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
#include "core/importer/hugging_face/text/sentence_transformers.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"
#include "core/os/files.h"
#include "core/record/read.h"
#include "core/record/shards.h"
#include "core/text/tokenizer.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.json";

// Where a model's config.json and record lie.
struct ModelSource {
  static ModelSource In(const fs::path& folder, const fs::path& subfolder) {
    const fs::path inner = subfolder.empty() ? folder : folder / subfolder;
    const absl::StatusOr<Config> read = Config::ReadIfThere(inner / kConfigFile);
    return {folder, subfolder, inner, read.value_or(Config()), read.status()};
  }

  static ModelSource Of(const fs::path& folder) {
    const absl::StatusOr<fs::path> subfolder = FindEncoderSubfolder(folder);
    ModelSource source = In(folder, subfolder.value_or(""));
    source.has_modules = !subfolder.ok() || !subfolder->empty();
    source.config_error.Update(subfolder.status());
    return source;
  }

  bool is_hugging_face() const { return has_modules || IsHuggingFaceFolder(inner, config); }

  fs::path folder;
  fs::path subfolder;
  // Both together.
  fs::path inner;
  // Empty if it is missing or has an error.
  Config config;
  absl::Status config_error;
  // Whether sentence-transformers keeps its first module in a subfolder.
  bool has_modules = false;
};

absl::StatusOr<fs::path> ChooseRecord(const ModelSource& source, const fs::path& example) {
  const fs::path& folder = source.inner;
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, ListFolder(folder));
  std::vector<fs::path> records = RecordsAmong(listing.files);
  std::error_code absent;
  std::erase_if(records,
                [&](const fs::path& file) { return fs::equivalent(file, example, absent); });
  if (source.is_hugging_face()) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<fs::path> record,
                          ChooseHuggingFaceRecord(folder, source.config, records));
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

Draft FinishDraft(const ModelSource& source, const fs::path& record, std::string summary,
                  const ManifestWriter& writer, DType precision) {
  Draft draft = {
      .folder = source.folder,
      .record = record,
      .manifest = writer.Text((source.subfolder / record.filename()).native(), precision),
      .summary = std::move(summary),
      .assumed = writer.assumed(),
      .left_out = writer.left_out(),
      .no_text = writer.no_text(),
      .no_image = writer.no_image()};
  for (const fs::path& file : FilesOfRecord(record)) {
    draft.files.push_back(source.subfolder / file.filename());
  }
  for (const auto& part : writer.parts()) draft.files.emplace_back(part.first);
  return draft;
}

absl::StatusOr<Draft> DraftHuggingFace(const ModelSource& source, const fs::path& file,
                                       const Record& record, const ImportOptions& options,
                                       ManifestWriter& writer) {
  if (options.expose_modules) writer.ExposeModules();
  const Checkpoint checkpoint = {source.folder, source.subfolder, source.config, record,
                                 options.limits};
  ABSL_ASSIGN_OR_RETURN(std::string summary, WriteHuggingFace(checkpoint, file, writer));
  Draft draft = FinishDraft(source, file, std::move(summary), writer, options.precision);
  for (const fs::path& own : Tokenizer::FilesIn(source.inner)) {
    draft.files.push_back(source.subfolder / own.filename());
  }
  return draft;
}

}  // namespace

absl::StatusOr<Draft> DraftManifest(const fs::path& path, DType precision,
                                    const fs::path& example_file) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) return FileError(error.value(), path);
  const fs::path folder = is_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
  const bool names_record = !is_folder && path.filename() != kConfigFile;
  const ModelSource source = names_record ? ModelSource::In(folder, "") : ModelSource::Of(folder);
  const absl::StatusOr<fs::path> file = names_record ? path : ChooseRecord(source, example_file);
  if (!file.ok()) return source.config_error.ok() ? file.status() : source.config_error;
  ABSL_ASSIGN_OR_RETURN(const Record record, ReadRecord(*file));

  ManifestWriter writer;
  std::optional<Record> example;
  if (!example_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(example, ReadExample(example_file, *file));
    writer.SetExample(example_file.filename().native());
  }
  if (MayBeHuggingFaceRecord(record)) {
    ABSL_RETURN_IF_ERROR(source.config_error);
    if (source.is_hugging_face())
      return DraftHuggingFace(source, *file, record, {precision}, writer);
  }
  const absl::StatusOr<std::string> summary =
      WriteChain(record, source.config, example ? &*example : nullptr, writer);
  if (!summary.ok()) return About(Printable(file->native()), summary.status());
  return FinishDraft(source, *file, *summary, writer, precision);
}

bool IsHuggingFaceFolder(const fs::path& folder) {
  const ModelSource source = ModelSource::Of(folder);
  return source.is_hugging_face() ||
         (!source.config_error.ok() && FindUsualRecord(source.inner).has_value());
}

bool MayBeHuggingFaceRecord(const Record& record) {
  return record.format() == RecordFormat::kSafetensors && record.burn_version().empty();
}

absl::StatusOr<fs::path> FindHuggingFaceRecord(const fs::path& folder) {
  const ModelSource source = ModelSource::Of(folder);
  ABSL_RETURN_IF_ERROR(source.config_error);
  if (source.is_hugging_face()) return ChooseRecord(source, {});
  return absl::InvalidArgumentError(absl::StrCat(
      Printable(folder.native()),
      ": it has no manifest, and no config.json of transformers, sentence-transformers or timm"));
}

absl::StatusOr<Draft> ImportHuggingFace(const fs::path& folder, const fs::path& file,
                                        const Record& record, const ImportOptions& options) {
  const ModelSource source = ModelSource::Of(folder);
  ABSL_RETURN_IF_ERROR(source.config_error);
  if (!MayBeHuggingFaceRecord(record)) {
    return absl::InvalidArgumentError(
        Printable(file.native()) + ": Burn saved it, so it needs a manifest; kiln init drafts one");
  }
  ManifestWriter writer;
  return DraftHuggingFace(source, file, record, options, writer);
}

}  // namespace kiln
