// The names of image files on a command line, and how they are told from texts.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace kiln {

// Whether it ends as an image's name does, in any letter case. That includes formats which the
// server refuses, so that it gets to say so.
bool HasImageEnding(std::string_view word);

// Whether a word may have been meant to name a file: it is a URL, something has that name, or it
// leads into a folder that exists.
bool MayNameFile(const std::string& word);

// Fails, saying what to do, if `name` is missing, a folder or a URL.
absl::Status CheckImageFile(const std::string& name);

}  // namespace kiln
