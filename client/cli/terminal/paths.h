// The files that a command line names.

#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace kiln {

// NOT_FOUND if nothing is at `path`, suggesting a name for the first part of it that is missing.
// Any other fault is left for whoever opens it.
absl::Status CheckExists(const std::filesystem::path& path);

// The content of a file or a pipe, which must fit in a request.
absl::StatusOr<std::string> ReadArgumentFile(const std::string& path);

// The same without a byte order mark, or the white space around it.
absl::StatusOr<std::string> ReadArgumentText(const std::string& path);

}  // namespace kiln
