// The server's messages name a text by its position in the request, as "texts[3]" or "pairs[3]".
// Whoever splits a list into requests must translate that. Internal to the client and the command.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln::client_internal {

// The new name of a text, given its list's name and its position.
using TextNamer = absl::FunctionRef<std::string(std::string_view list, int64_t position)>;

std::string RenameTexts(std::string_view message, TextNamer name);
absl::Status RenameTexts(const absl::Status& status, TextNamer name);

}  // namespace kiln::client_internal
