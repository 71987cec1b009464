// The server's messages name an input by its position in the request, as "texts[3]", "pairs[3]" or
// "images[3]". Whoever splits a list into requests must translate that. Internal to the client and
// the command.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln::client_internal {

// The new name of an input, given its list's name and its position.
using InputNamer = absl::FunctionRef<std::string(std::string_view list, int64_t position)>;

std::string RenameInputs(std::string_view message, InputNamer name);
absl::Status RenameInputs(const absl::Status& status, InputNamer name);

}  // namespace kiln::client_internal
