// What a mistyped name was probably meant to be.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

// ` (did you mean "NAME"?)`, to follow `typed` in a message, or nothing if no name is near it. A
// name is near if it differs from `typed` only by case or a small edit distance, or if `typed` is a
// suffix of its dotted path.
std::string Suggestion(std::string_view typed, const std::vector<std::string_view>& names);

// `names`, sorted with the most similar to `wanted` first. A comparison takes linear time, so that
// a caller cannot make it slow.
std::vector<std::string_view> Nearest(std::string_view wanted, std::vector<std::string_view> names);

}  // namespace kiln
