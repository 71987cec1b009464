#include "core/model/model.h"

#include <malloc.h>

#include <algorithm>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/graph/attributes.h"
#include "core/graph/manifest.h"
#include "core/model/example.h"
#include "core/model/guesses.h"
#include "core/record/read.h"
#include "core/record/write.h"
#include "core/store/directory.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kIdleWhileLoading = 16 << 20;

absl::Status LoadRecord(const fs::path& file, const LoadOptions& options, Model& model) {
  ABSL_ASSIGN_OR_RETURN(model.record, ReadRecord(file, options.record_limits));
  ABSL_ASSIGN_OR_RETURN(model.files[file.filename()], Digest::Of(file));
  return absl::OkStatus();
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

// Reads a folder that has a manifest.
class FolderReader {
 public:
  FolderReader(const fs::path& folder, const LoadOptions& options, const Context& context,
               const TrialRunner& runner)
      : folder_(folder),
        subject_(Printable((folder / kManifestName).native())),
        options_(options),
        context_{buffers_, context.primitives, context.threads, {}, context.proceed},
        runner_([this, &runner](size_t bytes, Context& trial, auto run) {
          const auto size = [](const std::optional<Record>& record) {
            return record ? record->bytes() : 0;
          };
          return runner(bytes + size(model_.record) + size(example_), trial, run);
        }) {}

  absl::StatusOr<Model> Load() && {
    ABSL_RETURN_IF_ERROR(ReadFiles());
    // Such a manifest only says which file is the record.
    if (manifest_.expose_modules() && model_.record && manifest_.input().empty() &&
        manifest_.node().empty() && manifest_.output().empty() && !example_) {
      return std::move(model_);
    }
    // Rounding in BF16 or INT8 could hide a wrong guess, so a draft is checked in FP32.
    const bool narrow_draft = manifest_.draft() && wide_;
    if (narrow_draft) {
      ABSL_RETURN_IF_ERROR(ProveInFp32());
    }
    ABSL_ASSIGN_OR_RETURN(model_.graph, Build(manifest_));
    if (example_ && !narrow_draft) {
      ABSL_RETURN_IF_ERROR(ProveAsItRuns());
    }
    if (!manifest_.expose_modules()) model_.record.reset();
    if (!example_ || narrow_draft) {
      ABSL_RETURN_IF_ERROR(
          About(subject_, WarmUp(*model_.graph, options_.op_limits, runner_, context_)));
    }
    model_.warnings = std::move(context_.warnings);
    return std::move(model_);
  }

  absl::Status RecomputeExample(Disk& disk) && {
    ABSL_RETURN_IF_ERROR(ReadFiles());
    if (!example_) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<const CompiledGraph> graph,
                          Build(manifest_.draft() && wide_ ? *wide_ : manifest_));
    model_.record.reset();
    ABSL_ASSIGN_OR_RETURN(const NamedTensors outputs, RunExample(*graph, *example_));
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
      const fs::path example = folder_ / manifest_.example();
      ABSL_ASSIGN_OR_RETURN(example_, ReadRecord(example, options_.record_limits));
      ABSL_ASSIGN_OR_RETURN(model_.files[manifest_.example()], Digest::Of(example));
      options_.record_limits.bytes -= std::min(options_.record_limits.bytes, example_->bytes());
    }
    if (manifest_.record().empty()) return absl::OkStatus();
    return LoadRecord(folder_ / manifest_.record(), options_, model_);
  }

  absl::StatusOr<std::unique_ptr<const CompiledGraph>> Build(v1::Manifest manifest) {
    auto graph = CompiledGraph::Build(
        std::move(manifest), model_.record ? &*model_.record : nullptr, options_, context_, lines_);
    if (!graph.ok()) return About(subject_, graph.status());
    return graph;
  }

  absl::Status AboutExample(const absl::Status& status) const {
    return About(absl::StrCat(subject_, ": example ", Quoted(manifest_.example())), status);
  }

  absl::StatusOr<NamedTensors> RunExample(const CompiledGraph& graph, const Record& example) {
    absl::StatusOr<NamedTensors> tensors = ExampleInputs(example, manifest_);
    if (tensors.ok()) tensors = WarmUpOn(graph, *tensors, options_, runner_, context_);
    if (!tensors.ok()) return AboutExample(tensors.status());
    return tensors;
  }

  absl::Status Prove(const CompiledGraph& graph) {
    const absl::StatusOr<NamedTensors> outputs = RunExample(graph, *example_);
    if (!outputs.ok()) return WithGuesses(outputs.status());
    return WithGuesses(AboutExample(CheckExampleOutputs(*example_, graph.manifest(), *outputs)));
  }

  absl::Status ProveInFp32() {
    const std::vector<Warning> warnings = context_.warnings;
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<const CompiledGraph> graph, Build(*wide_));
    context_.warnings = warnings;
    return Prove(*graph);
  }

  // No bound on the error of BF16 or INT8 holds for every output: a lone logit may be near 0. So a
  // mismatch with the example does not prove a mistake if the same graph passes in FP32.
  absl::Status ProveAsItRuns() {
    absl::Status status = Prove(*model_.graph);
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
  const std::string subject_;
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
  Model model_{.has_manifest = true};
};

}  // namespace

absl::StatusOr<Model> Model::Load(const fs::path& path, const LoadOptions& options,
                                  Context& context, const TrialRunner& runner) {
  if (HasManifest(path)) {
    absl::StatusOr<Model> model = FolderReader(path, options, context, runner).Load();
    // Freeing the record and the unpacked copies has left holes in the heap between the weights
    // that stay.
    malloc_trim(0);
    return model;
  }
  fs::path file = path;
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
    ABSL_ASSIGN_OR_RETURN(file, FindRecord(path));
  }
  Model model;
  ABSL_RETURN_IF_ERROR(LoadRecord(file, options, model));
  return model;
}

absl::Status RecomputeExample(const fs::path& folder, const LoadOptions& options, Context& context,
                              const TrialRunner& runner, Disk& disk) {
  return FolderReader(folder, options, context, runner).RecomputeExample(disk);
}

size_t Model::bytes() const {
  return (graph == nullptr ? 0 : graph->bytes()) + (record ? record->bytes() : 0);
}

}  // namespace kiln
