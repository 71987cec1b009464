// kiln-server --check.

#pragma once

#include "absl/status/status.h"
#include "server/config/settings.h"

namespace kiln {

// Loads the versions that the server would serve, and logs as it would. Fails, naming the models,
// if one does not load or if there is none.
absl::Status CheckModels(const Settings& settings);

}  // namespace kiln
