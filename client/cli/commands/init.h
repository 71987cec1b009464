// kiln init, which writes a manifest. Not thread-safe.

#pragma once

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace kiln {

// Parsing runs the command if it was chosen, and leaves its result in `outcome`.
void AddInitCommand(CLI::App& app, absl::Status& outcome);

}  // namespace kiln
