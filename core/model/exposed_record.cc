#include "core/model/exposed_record.h"

#include <set>
#include <vector>

#include "core/importer/importer.h"
#include "core/record/read.h"
#include "core/record/shards.h"
#include "core/store/directory.h"
#include "core/store/subfolders.h"

namespace kiln {

absl::StatusOr<std::filesystem::path> FindExposedRecord(const std::filesystem::path& folder) {
  absl::StatusOr<std::filesystem::path> lone = FindRecord(folder);
  if ((lone.ok() && LooksLikeRecord(*lone)) || !IsHuggingFaceFolder(folder)) return lone;
  absl::StatusOr<std::filesystem::path> own = FindHuggingFaceRecord(folder);
  if (own.ok()) return own;
  // The first module's weights may serve as a record, though its settings are refused.
  if (const std::set<std::filesystem::path> modules = SubfoldersInUse(folder); !modules.empty()) {
    absl::StatusOr<std::filesystem::path> inner = FindRecord(*modules.begin());
    if (inner.ok() && LooksLikeRecord(*inner)) return inner;
  }
  return lone.ok() && IsShardIndex(*lone) ? lone : own;
}

bool IsWholeRecord(const std::filesystem::path& file, const std::filesystem::path& record) {
  return file == record || FilesOfRecord(record) == std::vector{record, file};
}

}  // namespace kiln
