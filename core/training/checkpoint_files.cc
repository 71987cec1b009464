#include "core/training/checkpoint_files.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/graph/manifest.h"
#include "core/importer/importer.h"
#include "core/model/exposed_record.h"
#include "core/optimizer/config.h"
#include "core/record/builder.h"
#include "core/record/formats/burn_types.h"
#include "core/record/read.h"
#include "core/record/shards.h"
#include "core/record/write.h"
#include "core/store/directory.h"
#include "core/store/version_files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigName = "adagrad.json";
constexpr std::string_view kStepName = "step";
constexpr std::string_view kOptimizerNames[] = {
    "optimizer.mpk", "optimizer.mpk.gz", "optimizer.json", "optimizer.json.gz", "optimizer.bpk"};

bool HasFile(const fs::path& folder, std::string_view name) {
  std::error_code absent;
  return fs::is_regular_file(folder / name, absent);
}

std::vector<std::string_view> OptimizersIn(const fs::path& folder) {
  std::vector<std::string_view> names;
  for (const std::string_view name : kOptimizerNames) {
    if (HasFile(folder, name)) names.push_back(name);
  }
  return names;
}

std::string ExtensionOf(const Record& record) {
  if (!HasTree(record)) {
    return record.format() == RecordFormat::kBurnpack ? ".bpk" : ".safetensors";
  }
  return absl::StrCat(record.format() == RecordFormat::kJson ? ".json" : ".mpk",
                      record.encoding().gzipped ? ".gz" : "");
}

bool IsTrainingFile(std::string_view name) {
  return name == kConfigName || name == kStepName || std::ranges::count(kOptimizerNames, name) > 0;
}

// Returns the record's path, and fills in what the manifest, if there is one, tells of `lineage`.
absl::StatusOr<fs::path> LocateRecord(const fs::path& version, Lineage& lineage) {
  if (std::error_code unreadable; !fs::is_directory(version, unreadable)) return version;
  if (!HasManifest(version)) return FindExposedRecord(version);
  ABSL_ASSIGN_OR_RETURN(lineage.manifest, ReadText(version / kManifestName, kMaxManifestBytes));
  const absl::StatusOr<v1::Manifest> parsed = ParseManifest(lineage.manifest);
  ABSL_RETURN_IF_ERROR(About(kManifestName, parsed.status()));
  lineage.example_name = parsed->example();
  lineage.draft = parsed->draft();
  const std::string& name = parsed->record();
  if (name.empty()) return absl::FailedPreconditionError("it has no record, and so no parameters");
  for (const auto& [what, file] : {std::pair{"record", name}, {"example", parsed->example()}}) {
    if (!IsTrainingFile(file)) continue;
    return absl::FailedPreconditionError(absl::StrCat("its ", what, " is named ", file,
                                                      ", which publishing needs for another file"));
  }
  return version / name;
}

// A published folder also holds the optimizer's record, so it needs a manifest to name the model's.
// That manifest keeps the graph that a Hugging Face folder is served with.
void MakeManifest(const fs::path& version, std::optional<DType> import_precision,
                  const RecordLimits& limits, Base& base) {
  const fs::path file = version / base.record_name;
  if (import_precision && IsWholeRecord(file, FindHuggingFaceRecord(version).value_or(""))) {
    const absl::StatusOr<Draft> draft = ImportHuggingFace(
        version, file, base.origin.record, {*import_precision, /*expose_modules=*/true, limits});
    if (draft.ok()) {
      base.lineage.manifest = draft->manifest;
      return;
    }
  }
  base.lineage.record_name = "model" + ExtensionOf(base.origin.record);
  base.lineage.manifest =
      absl::StrCat("format: 1\nrecord: \"", base.lineage.record_name, "\"\nexpose_modules: true\n");
}

absl::Status ReadOwnState(const fs::path& version, const RecordLimits& limits, Base& base) {
  const std::vector<std::string_view> names = OptimizersIn(version);
  if (names.empty()) return absl::OkStatus();
  if (names.size() > 1) {
    return absl::FailedPreconditionError("it has more than one optimizer record: " +
                                         ListNames(names));
  }
  ABSL_ASSIGN_OR_RETURN(base.origin.optimizer, ReadRecord(version / names.front(), limits));
  base.origin.optimizer_name = names.front();
  if (!HasFile(version, kStepName)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(version / kStepName, 64));
  int64_t& step = base.origin.step;
  if (!absl::SimpleAtoi(text, &step) || step < 0 || step > train::kMaxTime) {
    return absl::InvalidArgumentError(
        absl::StrCat("its file ", kStepName, " should hold a step's number, not ", Quoted(text)));
  }
  base.published = HasFile(version, kConfigName);
  return absl::OkStatus();
}

// Converts only floats. Integers keep their type, since no Burn recorder's settings apply to them.
absl::StatusOr<Record> WithFloatsAt(const Record& record, Precision precision) {
  RecordBuilder builder({.tensors = record.tensors().size()});
  builder.encoding() = record.encoding();
  builder.metadata() = record.metadata();
  for (RecordTensor entry : record.tensors()) {
    if (IsFloat(entry.tensor.dtype())) {
      absl::StatusOr<Tensor> converted = AtPrecision(entry.tensor, precision);
      ABSL_RETURN_IF_ERROR(AboutTensor(entry.path, converted.status()));
      entry.tensor = *std::move(converted);
    }
    ABSL_RETURN_IF_ERROR(builder.Add(std::move(entry)));
  }
  return std::move(builder).Finish(record.root().value);
}

absl::Status WriteText(const fs::path& file, std::string_view text, Disk& disk) {
  const auto content = [&](ByteSink sink) { return sink(text); };
  return About(file.filename().native(), WriteAtomically(file, /*force=*/false, content, disk));
}

}  // namespace

absl::StatusOr<Base> ReadBase(const fs::path& version, const v1::StartRequest& request,
                              RecordLimits limits, std::optional<DType> import_precision) {
  Lineage lineage;
  ABSL_ASSIGN_OR_RETURN(const fs::path file, LocateRecord(version, lineage));
  const bool has_manifest = !lineage.manifest.empty();
  lineage.record_name = file == version ? file.filename() : file.lexically_relative(version);
  if (!lineage.example_name.empty()) {
    ABSL_RETURN_IF_ERROR(ReadPieces(version / lineage.example_name, [&](std::string_view piece) {
      lineage.example += piece;
      if (lineage.example.size() <= limits.bytes) return absl::OkStatus();
      return absl::ResourceExhaustedError("its example does not fit in --max-model-bytes");
    }));
  }
  Digests files;
  ABSL_ASSIGN_OR_RETURN(Record record, ReadRecord(file, limits, &files));
  limits.bytes -= std::min(limits.bytes, record.bytes());
  std::string record_name = lineage.record_name;
  Base base{std::move(lineage), {std::move(record)}, std::move(record_name), std::move(files)};
  if (!has_manifest) {
    MakeManifest(version, import_precision, limits, base);
  } else {
    ABSL_ASSIGN_OR_RETURN(base.files[version / kManifestName], Digest::Of(version / kManifestName));
  }

  if (request.has_optimizer_record()) {
    absl::StatusOr<Record> sent = ParseRecord(request.optimizer_record(), limits);
    ABSL_RETURN_IF_ERROR(About(base.origin.optimizer_name, sent.status()));
    base.origin.optimizer = *std::move(sent);
  } else if (!request.fresh() && has_manifest) {
    ABSL_RETURN_IF_ERROR(ReadOwnState(version, limits, base));
  }
  if (!request.has_config() && HasFile(version, kConfigName)) {
    ABSL_ASSIGN_OR_RETURN(const std::string json, ReadText(version / kConfigName, 64 << 10));
    const absl::StatusOr<v1::AdaGradConfig> config = train::ParseConfig(json);
    ABSL_RETURN_IF_ERROR(About(kConfigName, config.status()));
    base.origin.config = *config;
  }
  return base;
}

size_t WritingBytes(const train::Run& run, Precision precision) {
  const DType dtype = AtPrecision(DType::kFp32, precision);
  size_t bytes = 0;
  for (const RecordTensor& entry : run.record().tensors()) {
    if (entry.tensor.dtype() != dtype) bytes += entry.tensor.elements() * ElementSize(dtype);
  }
  return bytes;
}

absl::Status WriteCheckpoint(const train::Run& run, const Lineage& lineage, Precision precision,
                             const fs::path& folder, Disk& disk) {
  const Record& record = run.record();
  WriteOptions options{record.format(), record.encoding().gzipped};
  const fs::path file = folder / lineage.record_name;
  ABSL_RETURN_IF_ERROR(MakeSubfolders(folder, lineage.record_name, disk));
  if (HasTree(record)) {
    options.precision = precision;
    ABSL_RETURN_IF_ERROR(WriteRecord(record, file, options, disk));
  } else {
    const absl::StatusOr<Record> converted = WithFloatsAt(record, precision);
    ABSL_RETURN_IF_ERROR(About(Printable(lineage.record_name), converted.status()));
    ABSL_RETURN_IF_ERROR(IsShardIndex(file) ? WriteWithIndex(*converted, file, disk)
                                            : WriteRecord(*converted, file, options, disk));
  }
  ABSL_ASSIGN_OR_RETURN(const Record optimizer, run.OptimizerRecord());
  ABSL_RETURN_IF_ERROR(WriteRecord(optimizer, folder / ("optimizer" + ExtensionOf(optimizer)),
                                   {optimizer.format(), optimizer.encoding().gzipped, precision},
                                   disk));
  ABSL_RETURN_IF_ERROR(WriteText(folder / kConfigName, train::ConfigJson(run.config()), disk));
  ABSL_RETURN_IF_ERROR(WriteText(folder / kStepName, absl::StrCat(run.step(), "\n"), disk));
  if (!lineage.example_name.empty()) {
    ABSL_RETURN_IF_ERROR(WriteText(folder / lineage.example_name, lineage.example, disk));
  }
  return WriteText(folder / kManifestName, lineage.manifest, disk);
}

absl::Status CopyOtherFiles(const fs::path& place, const fs::path& base, std::string_view record,
                            const fs::path& folder, Disk& disk) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> files, ListVersionFiles(place, base));
  const std::vector<fs::path> replaced = FilesOfRecord(base / record);
  for (const std::string& file : files) {
    if (file == record || std::ranges::count(replaced, base / file) > 0) continue;
    if (IsTrainingFile(file) || IsThere(folder / file)) continue;
    const auto content = [&](ByteSink sink) { return ReadPieces(base / file, sink); };
    ABSL_RETURN_IF_ERROR(WriteVersionFile(folder, file, content, disk));
  }
  return absl::OkStatus();
}

}  // namespace kiln
