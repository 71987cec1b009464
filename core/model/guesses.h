// The guesses in a draft, which `kiln init` marks with comments.

#pragma once

#include <string>
#include <string_view>

namespace kiln {

// The first sentence of each comment that begins with ASSUMED or LEFT OUT, after its line's number.
// Empty if the manifest's text has none.
std::string ListGuesses(std::string_view manifest);

}  // namespace kiln
