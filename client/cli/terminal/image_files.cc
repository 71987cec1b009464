#include "client/cli/terminal/image_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/terminal/paths.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

constexpr auto kImageEndings = std::to_array<std::string_view>(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic",
     ".heif", ".avif", ".jxl", ".jp2", ".ppm", ".pgm", ".svg"});

bool IsUrl(std::string_view word) {
  const size_t colon = word.find("://");
  return word.starts_with("data:image/") ||
         (colon != std::string_view::npos && colon > 0 &&
          std::ranges::all_of(word.substr(0, colon), absl::ascii_isalnum));
}

}  // namespace

bool HasImageEnding(std::string_view word) {
  // A line of a list may have stray spaces.
  word = absl::StripTrailingAsciiWhitespace(word);
  return std::ranges::any_of(kImageEndings, [&](std::string_view ending) {
    return absl::EndsWithIgnoreCase(word, ending);
  });
}

bool MayNameFile(const std::string& word) {
  std::error_code ignored;
  const std::filesystem::path path(word);
  return IsUrl(word) || std::filesystem::exists(path, ignored) ||
         std::filesystem::is_directory(path.parent_path(), ignored);
}

absl::Status CheckImageFile(const std::string& name) {
  if (IsUrl(name)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(name), " is a URL, and Kiln fetches none; save the image, and name its file"));
  }
  if (std::error_code ignored; std::filesystem::is_directory(name, ignored)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(name), " is a folder; name its files, as with ",
                     (std::filesystem::path(name) / "*.jpg").native()));
  }
  return CheckExists(name);
}

}  // namespace kiln
