// How messages show text that came from a caller or a file.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace kiln {

// One line of valid UTF-8: control characters and stray bytes are escaped.
std::string Printable(std::string_view text);

// Printable, in double quotes, and cut short if long.
std::string Quoted(std::string_view text);

// "a, b, c and 7 more", or "none". Each name is made printable.
std::string ListNames(const std::vector<std::string_view>& names);

// `status` with "`subject`: " before its message.
absl::Status About(std::string_view subject, const absl::Status& status);

}  // namespace kiln
