#include "core/model/model.h"

#include <malloc.h>

#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/model/layout.h"
#include "core/model/manifest.h"
#include "core/record/read.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kIdleWhileLoading = 16 << 20;

absl::Status LoadRecord(const fs::path& file, const LoadOptions& options, Model& model) {
  ABSL_ASSIGN_OR_RETURN(model.record, ReadRecord(file, options.record_limits));
  ABSL_ASSIGN_OR_RETURN(model.files[file.filename()], Digest::Of(file));
  return absl::OkStatus();
}

absl::Status LoadGraph(const fs::path& folder, const LoadOptions& options, Context& context,
                       Model& model) {
  const fs::path file = folder / kManifestName;
  const std::string subject = Printable(file.native());
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(file, kMaxManifestBytes));
  ABSL_ASSIGN_OR_RETURN(model.files[file.filename()], Digest::Of(file));
  ManifestLines lines;
  absl::StatusOr<v1::Manifest> manifest = ParseManifest(text, &lines);
  ABSL_RETURN_IF_ERROR(About(subject, manifest.status()));
  if (!manifest->record().empty()) {
    ABSL_RETURN_IF_ERROR(LoadRecord(folder / manifest->record(), options, model));
  }
  const bool exposed = manifest->expose_modules();
  // Such a manifest only says which file is the record.
  if (exposed && model.record && manifest->input().empty() && manifest->node().empty() &&
      manifest->output().empty()) {
    return absl::OkStatus();
  }
  auto graph = Graph::Build(*std::move(manifest), model.record ? &*model.record : nullptr, options,
                            context, lines);
  ABSL_RETURN_IF_ERROR(About(subject, graph.status()));
  model.graph = *std::move(graph);
  if (!exposed) model.record.reset();
  return About(subject, model.graph->Warm(options.op_limits, context));
}

}  // namespace

absl::StatusOr<Model> Model::Load(const fs::path& path, const LoadOptions& options,
                                  Context& context) {
  Model model{.has_manifest = HasManifest(path)};
  if (model.has_manifest) {
    // Buffers of the sizes that packing and warming need would lie idle in the requests' pool.
    BufferPool buffers(kIdleWhileLoading);
    Context loading{buffers, context.primitives, context.threads, {}, context.proceed};
    ABSL_RETURN_IF_ERROR(LoadGraph(path, options, loading, model));
    context.warnings.insert(context.warnings.end(), loading.warnings.begin(),
                            loading.warnings.end());
    // The record, and the copies that were packed, have left holes between the weights that stay.
    malloc_trim(0);
  } else if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
    ABSL_ASSIGN_OR_RETURN(const fs::path file, FindRecord(path));
    ABSL_RETURN_IF_ERROR(LoadRecord(file, options, model));
  } else {
    ABSL_RETURN_IF_ERROR(LoadRecord(path, options, model));
  }
  model.warnings = std::exchange(context.warnings, {});
  return model;
}

size_t Model::bytes() const {
  return (graph == nullptr ? 0 : graph->bytes()) + (record ? record->bytes() : 0);
}

}  // namespace kiln
