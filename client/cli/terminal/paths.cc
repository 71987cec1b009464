#include "client/cli/terminal/paths.h"

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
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

absl::StatusOr<std::string> ReadArgumentFile(const std::string& path) {
  constexpr size_t kMaxFileBytes = std::numeric_limits<int32_t>::max();
  ABSL_RETURN_IF_ERROR(CheckExists(path));
  absl::Status too_large = absl::ResourceExhaustedError(
      absl::StrCat(path, " is larger than the ", kMaxFileBytes, " bytes that a request can hold"));
  std::string content;
  std::error_code not_regular;
  if (const uintmax_t size = std::filesystem::file_size(path, not_regular); !not_regular) {
    if (size > kMaxFileBytes) return too_large;
    content.reserve(size);
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path);
  std::array<char, 1 << 16> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    if (content.size() + count > kMaxFileBytes) return too_large;
    content.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, "cannot read " + path);
  return content;
}

absl::StatusOr<std::string> ReadArgumentText(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string file, ReadArgumentFile(path));
  if (file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff")) {
    return absl::InvalidArgumentError(absl::StrCat(path, " is UTF-16; save it as UTF-8"));
  }
  return std::string(absl::StripAsciiWhitespace(absl::StripPrefix(file, "\xef\xbb\xbf")));
}

}  // namespace kiln
