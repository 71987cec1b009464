// What the config.json of every architecture of timm has in common. Thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/image/steps.h"
#include "core/importer/json_config.h"

namespace kiln {

// The config's pretrained_cfg. Early configs have its keys at the top level.
Config PretrainedSettings(const Config& config);

// Ignores the common keys that do not change a model's outputs, and refuses some that do.
absl::Status CheckTimmKeys(const Config& config);

// timm's transform for evaluation.
absl::StatusOr<ImageSteps> ReadTimmTransform(const Config& config);

// The names of the classes, in order. Empty if the config has none.
absl::StatusOr<std::vector<std::string>> TimmLabels(const Config& config, int64_t classes);

}  // namespace kiln
