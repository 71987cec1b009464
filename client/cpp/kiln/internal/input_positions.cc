#include "kiln/internal/input_positions.h"

#include <charconv>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace kiln::client_internal {

std::string RenameInputs(std::string_view message, InputNamer name) {
  std::string renamed;
  for (size_t open = 0; (open = message.find('[')) != std::string_view::npos;) {
    const std::string_view before = message.substr(0, open);
    const std::string_view list = before.ends_with("pairs")    ? "pairs"
                                  : before.ends_with("images") ? "images"
                                                               : "texts";
    uint32_t position = 0;
    const char* const end = message.data() + message.size();
    const auto [close, error] = std::from_chars(message.data() + open + 1, end, position);
    if (before.ends_with(list) && error == std::errc() && close != end && *close == ']') {
      absl::StrAppend(&renamed, before.substr(0, open - list.size()), name(list, position));
      message = {close + 1, end};
    } else {
      absl::StrAppend(&renamed, before, "[");
      message.remove_prefix(open + 1);
    }
  }
  return renamed.append(message);
}

absl::Status RenameInputs(const absl::Status& status, InputNamer name) {
  absl::Status renamed(status.code(), RenameInputs(status.message(), name));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { renamed.SetPayload(type, payload); });
  return renamed;
}

}  // namespace kiln::client_internal
