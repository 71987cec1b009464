#include "client/cli/terminal/paths.h"

#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/errors/suggest.h"

namespace kiln {

absl::Status CheckExists(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::exists(path, error) || error) return absl::OkStatus();
  fs::path missing = path;
  while (missing.has_parent_path() && !fs::exists(missing.parent_path(), error)) {
    missing = missing.parent_path();
  }
  std::vector<std::string> names;
  for (fs::directory_iterator entry(missing.has_parent_path() ? missing.parent_path() : ".", error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return absl::NotFoundError(
      absl::StrCat("cannot read ", path.native(), ": No such file or directory",
                   Suggestion(missing.filename().native(), {names.begin(), names.end()})));
}

}  // namespace kiln
