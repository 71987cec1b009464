// The commands that work on record files, without a server. Not thread-safe.

#pragma once

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace kiln {

// Adds inspect, convert and quantize-batch-norm. Parsing runs the one that was chosen, and leaves
// its result in `outcome`.
void AddRecordCommands(CLI::App& app, absl::Status& outcome);

}  // namespace kiln
