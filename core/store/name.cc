#include "core/store/name.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace kiln {

absl::Status CheckPlainName(std::string_view text) {
  constexpr size_t kLongest = 255;
  const auto refuse = [&](std::string_view rule) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(text), " cannot be a name: ", rule));
  };
  if (text.empty() || text.size() > kLongest) return refuse("a name has 1 to 255 bytes");
  if (Printable(text) != text) return refuse("a name is printable UTF-8");
  if (absl::StrContains(text, '/')) return refuse("a name has no slash");
  if (text.starts_with('.')) return refuse("a name does not begin with a dot");
  if (text == "lost+found") return refuse("file systems keep it for themselves");
  return absl::OkStatus();
}

absl::StatusOr<ModelName> ModelName::Parse(std::string_view text) {
  ABSL_RETURN_IF_ERROR(About("model", CheckPlainName(text)));
  return ModelName(text);
}

}  // namespace kiln
