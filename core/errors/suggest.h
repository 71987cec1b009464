// What a mistyped name was probably meant to be.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// ` (did you mean "NAME"?)`, to follow `typed` in a message, or nothing if no name is near it. A
// name is near if a few slips of the keyboard or a change of case make it, or if `typed` is its
// last dotted parts.
std::string Suggestion(std::string_view typed, const std::vector<std::string_view>& names);

// `names`, the most like `wanted` first. A comparison takes linear time, so that a caller cannot
// make it slow.
std::vector<std::string_view> Nearest(std::string_view wanted, std::vector<std::string_view> names);

}  // namespace kiln
