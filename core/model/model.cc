#include "core/model/model.h"

#include <malloc.h>

#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/importer/importer.h"
#include "core/model/folder_reader.h"
#include "core/store/directory.h"

namespace kiln {

absl::StatusOr<Model> Model::Load(const std::filesystem::path& path, const LoadOptions& options,
                                  Context& context, const TrialRunner& runner) {
  std::error_code unreadable;
  const bool is_folder = std::filesystem::is_directory(path, unreadable);
  if (HasManifest(path) || options.import_only || (is_folder && IsHuggingFaceFolder(path))) {
    absl::StatusOr<Model> model = HasManifest(path) ? ReadFolder(path, options, context, runner)
                                                    : ImportFolder(path, options, context, runner);
    // Freeing the record and the unpacked copies has left holes in the heap between the weights
    // that stay.
    malloc_trim(0);
    return model;
  }
  std::filesystem::path file = path;
  if (is_folder) {
    ABSL_ASSIGN_OR_RETURN(file, FindRecord(path));
  }
  Model model;
  ABSL_ASSIGN_OR_RETURN(model.record,
                        ReadOwnRecord(file.parent_path(), file, options.record_limits, model));
  return model;
}

void Model::KeepOnlyRecord(std::string_view why) {
  signatures = {};
  graph = nullptr;
  tokenizer = nullptr;
  image.reset();
  image_error = import_error = absl::FailedPreconditionError(why);
  warnings = {{"not_imported", absl::StrCat("it has no graph: ", why)}};
}

size_t Model::bytes() const {
  return (graph == nullptr ? 0 : graph->bytes()) + (record ? record->bytes() : 0) +
         (tokenizer == nullptr ? 0 : tokenizer->bytes());
}

}  // namespace kiln
