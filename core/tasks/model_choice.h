// Finds the model for a request that has texts or images. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/repository/repository.h"
#include "kiln/v1/image_model.pb.h"
#include "kiln/v1/text_model.pb.h"

namespace kiln {

// What a model must do: a task for text, a task for images, or both. TASK_UNSPECIFIED asks only
// that it takes that kind of input.
struct Ability {
  std::optional<v1::TextModel::Task> text;
  std::optional<v1::ImageModel::Task> image;
};

bool CanDo(const ModelVersion& model, const Ability& ability);

// A model that has `ability`. `name` may be empty if there is only one such model.
// FAILED_PRECONDITION says why the named model lacks the ability, and what it can do.
absl::StatusOr<ModelHandle> ChooseModel(const Repository& repository, std::string_view name,
                                        std::optional<int64_t> version, const Ability& ability);

}  // namespace kiln
