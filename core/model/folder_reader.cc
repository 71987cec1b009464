#include "core/model/folder_reader.h"

#include <algorithm>
#include <new>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/graph/attributes.h"
#include "core/graph/manifest.h"
#include "core/importer/importer.h"
#include "core/model/example.h"
#include "core/model/exposed_record.h"
#include "core/model/guesses.h"
#include "core/model/image_check.h"
#include "core/model/text_check.h"
#include "core/record/join.h"
#include "core/record/read.h"
#include "core/record/write.h"
#include "core/store/directory.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kIdleWhileLoading = 16 << 20;

size_t BytesOf(const std::optional<Record>& record) { return record ? record->bytes() : 0; }

RecordLimits LeftOf(RecordLimits limits, size_t held) {
  limits.bytes -= std::min(limits.bytes, held);
  return limits;
}

// `manifest` with its precision set to FP32, or nothing if it multiplies in FP32 already.
std::optional<v1::Manifest> InFp32(v1::Manifest manifest) {
  const auto narrow = [](v1::DataType type) { return type == v1::BF16 || type == v1::INT8; };
  bool changed = narrow(manifest.precision());
  if (changed) manifest.clear_precision();
  for (v1::Manifest::Node& node : *manifest.mutable_node()) {
    if (!IsLayer(node.op()) || !narrow(FusionOf(node.op()).precision())) continue;
    MutableFusion(*node.mutable_op()).clear_precision();
    changed = true;
  }
  return changed ? std::optional(std::move(manifest)) : std::nullopt;
}

// Reads a folder that has a manifest, or imports one.
class FolderReader {
 public:
  FolderReader(const fs::path& folder, const LoadOptions& options, const Context& context,
               const TrialRunner& runner)
      : folder_(folder),
        subject_(Printable((folder / kManifestName).native())),
        options_(options),
        context_{buffers_, context.primitives, context.threads, {}, context.proceed},
        runner_([this, &runner](size_t bytes, Context& trial, auto run) {
          const size_t tokenizer = model_.tokenizer == nullptr ? 0 : model_.tokenizer->bytes();
          return runner(bytes + RecordBytes() + BytesOf(example_) + tokenizer, trial, run);
        }) {}

  absl::StatusOr<Model> Load() && {
    model_.has_manifest = true;
    ABSL_RETURN_IF_ERROR(ReadFiles());
    // Such a manifest only says which file is the record.
    if (manifest_.expose_modules() && model_.record && manifest_.input().empty() &&
        manifest_.node().empty() && manifest_.output().empty() && manifest_.part().empty() &&
        manifest_.signature().empty() && !manifest_.has_text() && !manifest_.has_image() &&
        !example_ && !options_.import_only) {
      return std::move(model_);
    }
    ABSL_RETURN_IF_ERROR(Compile());
    return std::move(model_);
  }

  absl::StatusOr<Model> Import() && {
    subject_ = "its imported graph";
    ABSL_ASSIGN_OR_RETURN(const fs::path file, options_.import_only ? FindHuggingFaceRecord(folder_)
                                                                    : FindExposedRecord(folder_));
    ABSL_ASSIGN_OR_RETURN(model_.record,
                          ReadOwnRecord(folder_, file, options_.record_limits, model_));
    if (!options_.import_only && !MayBeHuggingFaceRecord(*model_.record)) return std::move(model_);
    Model bare{.files = model_.files};
    absl::Status status;
    try {
      status = ImportManifest(file);
      if (status.ok()) status = Compile();
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("out of memory");
    }
    if (status.ok()) return std::move(model_);
    if (options_.import_only || WouldFitOnRetry(status)) return status;
    ABSL_RETURN_IF_ERROR(context_.proceed());
    bare.record = std::move(model_.record);
    bare.KeepOnlyRecord(AsImportError(status).message());
    return bare;
  }

  absl::Status RecomputeExample(Disk& disk) && {
    ABSL_RETURN_IF_ERROR(ReadFiles());
    if (!example_) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const Signatures signatures,
                          Build(manifest_.draft() && wide_ ? *wide_ : manifest_));
    model_.record.reset();
    weights_.reset();
    ABSL_ASSIGN_OR_RETURN(const std::vector<ExampleRun> runs, PlanExample(signatures));
    NamedTensors outputs;
    for (const ExampleRun& run : runs) {
      ABSL_ASSIGN_OR_RETURN(const NamedTensors own, RunExample(run));
      for (const auto& [name, tensor] : own) {
        if (!outputs.contains(name)) outputs.Add(name, tensor);
      }
    }
    ABSL_ASSIGN_OR_RETURN(const Record remade, WithExampleOutputs(*example_, manifest_, outputs));
    return WriteRecord(remade, folder_ / manifest_.example(), {.force = true}, disk);
  }

 private:
  absl::Status ReadFiles() {
    const fs::path file = folder_ / kManifestName;
    ABSL_ASSIGN_OR_RETURN(text_, ReadText(file, kMaxManifestBytes));
    ABSL_ASSIGN_OR_RETURN(model_.files[file.filename()], Digest::Of(file));
    absl::StatusOr<v1::Manifest> parsed = ParseManifest(text_, &lines_);
    ABSL_RETURN_IF_ERROR(About(subject_, parsed.status()));
    if (const absl::Status status = CheckInputsAreWiredOnce(*parsed, lines_); !status.ok()) {
      if (options_.strict) return About(subject_, status);
      context_.warnings.push_back(
          {"repeated_input", absl::StrCat(status.message(), "; the last one counts")});
    }
    manifest_ = *std::move(parsed);
    if (manifest_.draft() && manifest_.example().empty()) {
      return WithGuesses(absl::FailedPreconditionError(
          absl::StrCat(subject_,
                       ": it is a draft. Correct its guesses, then give an example (`example: "
                       "\"FILE.safetensors\"`) or delete `draft: true`")));
    }
    if (!manifest_.example().empty()) {
      wide_ = InFp32(manifest_);
      ABSL_ASSIGN_OR_RETURN(example_, ReadOwnRecord(folder_, folder_ / manifest_.example(),
                                                    options_.record_limits, model_));
      options_.record_limits = LeftOf(options_.record_limits, example_->bytes());
    }
    if (!manifest_.record().empty()) {
      ABSL_ASSIGN_OR_RETURN(model_.record, ReadOwnRecord(folder_, folder_ / manifest_.record(),
                                                         options_.record_limits, model_));
    }
    return ReadParts();
  }

  // `file` is where the model's record was read from.
  absl::Status ImportManifest(const fs::path& file) {
    ABSL_ASSIGN_OR_RETURN(const fs::path own, FindHuggingFaceRecord(folder_));
    if (!IsWholeRecord(file, own)) {
      apart_bytes_ = model_.record->bytes();
      ABSL_ASSIGN_OR_RETURN(weights_, ReadOwnRecord(folder_, own, Room(apart_bytes_), model_));
    }
    const ImportOptions options = {options_.import_precision, /*expose_modules=*/true,
                                   Room(RecordBytes())};
    ABSL_ASSIGN_OR_RETURN(const Draft draft, ImportHuggingFace(folder_, own, *Weights(), options));
    ABSL_ASSIGN_OR_RETURN(manifest_, ParseManifest(draft.manifest));
    // A folder with no tokenizer is meant for tensors, and needs no warning.
    if (absl::IsNotFound(draft.no_text)) {
      model_.import_error = AsImportError(draft.no_text);
    } else if (!draft.no_text.ok()) {
      ABSL_RETURN_IF_ERROR(GoWithoutText(draft.no_text));
    }
    if (!draft.no_image.ok()) GoWithoutImages(draft.no_image);
    return ReadParts();
  }

  absl::Status ReadParts() {
    if (manifest_.part().empty()) return absl::OkStatus();
    RecordJoiner joiner(Room(apart_bytes_));
    if (Weights() != nullptr) {
      ABSL_RETURN_IF_ERROR(About(subject_ + ": its record", joiner.Add(*Weights())));
    }
    size_t held = RecordBytes();
    for (const v1::Manifest::Part& part : manifest_.part()) {
      const fs::path file = folder_ / part.record();
      ABSL_ASSIGN_OR_RETURN(const Record record, ReadOwnRecord(folder_, file, Room(held), model_));
      ABSL_RETURN_IF_ERROR(About(Printable(file.native()), joiner.Add(record, part.path())));
      held += record.bytes();
    }
    absl::StatusOr<Record> joined = std::move(joiner).Finish();
    ABSL_RETURN_IF_ERROR(About(subject_ + ": its record and its parts", joined.status()));
    weights_ = *std::move(joined);
    return absl::OkStatus();
  }

  // What the nodes bind to. Null if the manifest names no file of weights.
  const Record* Weights() const {
    return weights_ ? &*weights_ : model_.record ? &*model_.record : nullptr;
  }

  size_t RecordBytes() const {
    return weights_ ? weights_->bytes() + apart_bytes_ : BytesOf(model_.record);
  }

  RecordLimits Room(size_t held) const { return LeftOf(options_.record_limits, held); }

  // Whether the load should fail, so that it is repeated with more memory.
  bool WouldFitOnRetry(const absl::Status& status) const {
    return absl::IsResourceExhausted(status) && options_.spare_bytes > 0;
  }

  // Any caller may be shown it, and an upload's folder is renamed, so it leaves out the folder.
  absl::Status AsImportError(const absl::Status& status) const {
    const std::string folder = Printable((folder_ / "").native());
    std::string_view message = status.message();
    if (absl::ConsumePrefix(&message, absl::StripSuffix(folder, "/"))) {
      absl::ConsumePrefix(&message, "/");
      absl::ConsumePrefix(&message, ": ");
    }
    return absl::FailedPreconditionError(message);
  }

  // A tokenizer that is absent, or of a kind that Kiln lacks, costs only the text. One that is
  // damaged or too large fails a load that was asked for its text.
  absl::Status GoWithoutText(const absl::Status& why) {
    const bool wanted = options_.import_only || (options_.strict && model_.has_manifest);
    if (wanted && !absl::IsNotFound(why) && !absl::IsUnimplemented(why)) return why;
    model_.import_error = AsImportError(why);
    context_.warnings.push_back(
        {"no_text", absl::StrCat("it takes no text: ", model_.import_error.message())});
    return absl::OkStatus();
  }

  void GoWithoutImages(const absl::Status& why) {
    model_.image_error = AsImportError(why);
    // A folder with no preprocessor is meant for tensors, and needs no warning.
    if (absl::IsNotFound(why)) return;
    context_.warnings.push_back(
        {"no_image", absl::StrCat("it takes no images: ", model_.image_error.message())});
  }

  void ReleaseWeights() {
    weights_.reset();
    if (!manifest_.expose_modules() || options_.import_only) model_.record.reset();
  }

  absl::Status Compile() {
    // Rounding in BF16 or INT8 could hide a wrong guess, so a draft is checked in FP32.
    const bool narrow_draft = manifest_.draft() && wide_;
    if (narrow_draft) {
      ABSL_RETURN_IF_ERROR(ProveInFp32());
    }
    ABSL_ASSIGN_OR_RETURN(model_.signatures, Build(manifest_));
    model_.graph = model_.signatures.all().front().get();
    const bool runs_example = example_ && !narrow_draft;
    if (!runs_example) ReleaseWeights();
    // Before any run, which gives back the memory that the load was granted and does not hold.
    if (manifest_.has_text()) {
      ABSL_RETURN_IF_ERROR(PrepareText());
    }
    if (manifest_.has_image()) {
      ABSL_RETURN_IF_ERROR(PrepareImage());
    }
    std::vector<const CompiledGraph*> cold = MainSignatures();
    if (runs_example) {
      ABSL_RETURN_IF_ERROR(ProveAsItRuns(cold));
    }
    ReleaseWeights();
    for (const CompiledGraph* graph : cold) {
      ABSL_RETURN_IF_ERROR(About(subject_, WarmUp(*graph, options_.op_limits, runner_, context_)));
    }
    model_.warnings = std::move(context_.warnings);
    return absl::OkStatus();
  }

  absl::Status LoadTokenizer() {
    const v1::TextModel& text = manifest_.text();
    const fs::path folder = text.tokenizer().empty() ? folder_ : folder_ / text.tokenizer();
    const std::vector<fs::path> files = Tokenizer::FilesIn(folder);
    if (files.empty())
      return absl::NotFoundError(Printable(folder.native()) + ": it has no tokenizer");
    const size_t room = Room(RecordBytes() + model_.graph->bytes()).bytes;
    ABSL_ASSIGN_OR_RETURN(auto tokenizer, Tokenizer::Load(folder, {text.lower_case(), room}));
    for (const fs::path& file : files) {
      ABSL_ASSIGN_OR_RETURN(model_.files[file.lexically_relative(folder_)], Digest::Of(file));
    }
    model_.tokenizer = std::move(tokenizer);
    return absl::OkStatus();
  }

  absl::Status PrepareText() {
    absl::Status mistake = CheckTextModel(model_.signatures, options_.op_limits);
    absl::Status status = mistake.ok() ? LoadTokenizer() : absl::OkStatus();
    if (WouldFitOnRetry(status)) return status;
    if (model_.tokenizer != nullptr) mistake = CheckTextLimit(manifest_.text(), *model_.tokenizer);
    mistake = About(subject_ + ": text", mistake);
    if (model_.has_manifest && !mistake.ok()) return mistake;
    status.Update(mistake);
    if (status.ok()) return status;
    ABSL_RETURN_IF_ERROR(GoWithoutText(status));
    model_.tokenizer = nullptr;
    model_.signatures.DropText();
    return absl::OkStatus();
  }

  absl::Status PrepareImage() {
    absl::StatusOr<v1::ImageModel> image =
        ResolveImageModel(manifest_.image(), model_.signatures, options_.op_limits);
    if (image.ok()) {
      model_.image = *std::move(image);
      return absl::OkStatus();
    }
    absl::Status mistake = About(subject_ + ": image", image.status());
    if (model_.has_manifest) return mistake;
    GoWithoutImages(mistake);
    return absl::OkStatus();
  }

  // Those worth a warm-up: the first, those of the model's own tasks, and each other tower. Any
  // other signature runs mostly the kernels that these compile.
  std::vector<const CompiledGraph*> MainSignatures() const {
    const Signatures& signatures = model_.signatures;
    const CompiledGraph* text = signatures.With(OutputsOfTextTask(manifest_.text().task()));
    const CompiledGraph* image =
        model_.image ? signatures.With({&model_.image->output(), 1}) : nullptr;
    std::vector<const CompiledGraph*> chosen;
    const auto is_taken = [&](const NamedSpecs::Entry& input) {
      return std::ranges::any_of(
          chosen, [&](const CompiledGraph* graph) { return graph->inputs().contains(input.name); });
    };
    for (const auto& graph : signatures.all()) {
      if (graph.get() == text || graph.get() == image ||
          std::ranges::none_of(graph->inputs(), is_taken)) {
        chosen.push_back(graph.get());
      }
    }
    return chosen;
  }

  absl::StatusOr<Signatures> Build(v1::Manifest manifest) {
    LoadOptions options = options_;
    options.record_limits = Room(apart_bytes_);
    auto compiled = Signatures::Compile(std::move(manifest), Weights(), options, context_, lines_);
    if (!compiled.ok()) return About(subject_, compiled.status());
    return compiled;
  }

  absl::Status AboutExample(const absl::Status& status) const {
    return About(absl::StrCat(subject_, ": example ", Quoted(manifest_.example())), status);
  }

  absl::StatusOr<std::vector<ExampleRun>> PlanExample(const Signatures& signatures) const {
    absl::StatusOr<std::vector<ExampleRun>> runs = ExampleRuns(*example_, signatures);
    if (!runs.ok()) return AboutExample(runs.status());
    return runs;
  }

  absl::StatusOr<NamedTensors> RunExample(const ExampleRun& run) {
    absl::StatusOr<NamedTensors> outputs =
        WarmUpOn(*run.graph, run.inputs, options_, runner_, context_);
    if (!outputs.ok()) return AboutExample(outputs.status());
    return outputs;
  }

  absl::Status Prove(const std::vector<ExampleRun>& runs) {
    for (const ExampleRun& run : runs) {
      const absl::StatusOr<NamedTensors> outputs = RunExample(run);
      if (!outputs.ok()) return WithGuesses(outputs.status());
      ABSL_RETURN_IF_ERROR(WithGuesses(
          AboutExample(CheckExampleOutputs(*example_, run.graph->manifest(), *outputs))));
    }
    return absl::OkStatus();
  }

  absl::Status ProveInFp32() {
    const std::vector<Warning> warnings = context_.warnings;
    ABSL_ASSIGN_OR_RETURN(const Signatures signatures, Build(*wide_));
    context_.warnings = warnings;
    const absl::StatusOr<std::vector<ExampleRun>> runs = PlanExample(signatures);
    return runs.ok() ? Prove(*runs) : WithGuesses(runs.status());
  }

  // No bound on the error of BF16 or INT8 holds for every output: a lone logit may be near 0. So a
  // mismatch with the example does not prove a mistake if the same graph passes in FP32.
  // Removes the signatures that it runs from `cold`.
  absl::Status ProveAsItRuns(std::vector<const CompiledGraph*>& cold) {
    const absl::StatusOr<std::vector<ExampleRun>> runs = PlanExample(model_.signatures);
    if (!runs.ok()) return WithGuesses(runs.status());
    for (const ExampleRun& run : *runs) std::erase(cold, run.graph);
    absl::Status status = Prove(*runs);
    if (!absl::IsFailedPrecondition(status) || !wide_ || !ProveInFp32().ok()) return status;
    context_.warnings.push_back(
        {"precision", absl::StrCat(absl::StripPrefix(status.message(), subject_ + ": "),
                                   "; in FP32 it passes, so this is the error of its precision")});
    return absl::OkStatus();
  }

  absl::Status WithGuesses(const absl::Status& status) const {
    const std::string guesses = manifest_.draft() && !status.ok() ? ListGuesses(text_) : "";
    if (guesses.empty()) return status;
    return {status.code(), absl::StrCat(status.message(), ". The draft's guesses: ", guesses)};
  }

  const fs::path folder_;
  std::string subject_;
  LoadOptions options_;
  // A separate pool, since the buffers for packing and warm-up would lie idle in the requests'
  // pool.
  BufferPool buffers_{kIdleWhileLoading};
  Context context_;
  const TrialRunner runner_;

  std::string text_;
  ManifestLines lines_;
  v1::Manifest manifest_;
  // The manifest in FP32, if it has an example and asks for BF16 or INT8.
  std::optional<v1::Manifest> wide_;
  std::optional<Record> example_;
  // What the nodes bind to, if that is not just the model's record.
  std::optional<Record> weights_;
  // The size of the model's record, if `weights_` do not include it.
  size_t apart_bytes_ = 0;
  Model model_;
};

}  // namespace

absl::StatusOr<Model> ReadFolder(const fs::path& folder, const LoadOptions& options,
                                 const Context& context, const TrialRunner& runner) {
  return FolderReader(folder, options, context, runner).Load();
}

absl::StatusOr<Model> ImportFolder(const fs::path& folder, const LoadOptions& options,
                                   const Context& context, const TrialRunner& runner) {
  return FolderReader(folder, options, context, runner).Import();
}

absl::Status RecomputeExample(const fs::path& folder, const LoadOptions& options, Context& context,
                              const TrialRunner& runner, Disk& disk) {
  return FolderReader(folder, options, context, runner).RecomputeExample(disk);
}

absl::StatusOr<Record> ReadOwnRecord(const fs::path& folder, const fs::path& file,
                                     const RecordLimits& limits, Model& model) {
  Digests digests;
  ABSL_ASSIGN_OR_RETURN(Record record, ReadRecord(file, limits, &digests));
  for (const auto& [path, digest] : digests) model.files[path.lexically_relative(folder)] = digest;
  return record;
}

}  // namespace kiln
