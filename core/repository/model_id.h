// A model that --model-id names.

#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/hub/id.h"
#include "core/store/name.h"

namespace kiln {

struct ModelId {
  ModelName name;
  // ID[@REVISION], as it was given.
  std::string text;
  // It is either on the Hub, or in this folder.
  std::optional<hub::Id> hub;
  std::filesystem::path folder;
};

// Each text is [NAME=]ID[@REVISION]. An ID is a folder if there is such a folder. Fails if two
// models would have one name.
absl::StatusOr<std::vector<ModelId>> ParseModelIds(std::span<const std::string> texts);

}  // namespace kiln
