// The optimizer's settings that `kiln train start` is given.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kiln/v1/training.pb.h"

namespace kiln {

// `file` holds Burn's AdaGradConfig as JSON, or a config whose "optimizer" is one.
absl::StatusOr<v1::AdaGradConfig> LoadTrainConfig(const std::string& file);

}  // namespace kiln
