#include "core/model/exposed_record.h"

#include <vector>

#include "core/importer/importer.h"
#include "core/record/read.h"
#include "core/record/shards.h"
#include "core/store/directory.h"

namespace kiln {

absl::StatusOr<std::filesystem::path> FindExposedRecord(const std::filesystem::path& folder) {
  absl::StatusOr<std::filesystem::path> lone = FindRecord(folder);
  if ((lone.ok() && LooksLikeRecord(*lone)) || !IsHuggingFaceFolder(folder)) return lone;
  absl::StatusOr<std::filesystem::path> own = FindHuggingFaceRecord(folder);
  return own.ok() || !lone.ok() ? own : lone;
}

bool IsWholeRecord(const std::filesystem::path& file, const std::filesystem::path& record) {
  return file == record || FilesOfRecord(record) == std::vector{record, file};
}

}  // namespace kiln
