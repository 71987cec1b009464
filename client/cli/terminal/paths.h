// The files that a command line names.

#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace kiln {

// NOT_FOUND if nothing is at `path`, suggesting a name for the first part of it that is missing.
// Any other fault is left for whoever opens it.
absl::Status CheckExists(const std::filesystem::path& path);

}  // namespace kiln
