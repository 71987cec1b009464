// AdaGrad's settings, and the JSON in which Burn keeps them. Thread-safe.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kiln/v1/training.pb.h"

namespace kiln::train {

// `config` with its defaults written out, if its values make sense.
absl::StatusOr<v1::AdaGradConfig> CompleteConfig(v1::AdaGradConfig config);

// The result is complete.
absl::StatusOr<v1::AdaGradConfig> ParseConfig(std::string_view json);

// `config` must be complete, since Burn needs every field to load the JSON.
std::string ConfigJson(const v1::AdaGradConfig& config);

}  // namespace kiln::train
