// Guesses what a mistyped name was meant to be.

#pragma once

#include <string_view>
#include <vector>

namespace kiln {

// `names`, the most like `wanted` first. A comparison takes linear time, so that a caller cannot
// make it slow.
std::vector<std::string_view> Nearest(std::string_view wanted, std::vector<std::string_view> names);

}  // namespace kiln
