// Finds the model for a request that has text. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/repository/repository.h"
#include "kiln/v1/text_model.pb.h"

namespace kiln {

// A model that does `task`; with TASK_UNSPECIFIED, any that takes text. `name` may be empty if
// there is only one such model. FAILED_PRECONDITION says why the named model cannot do the task.
absl::StatusOr<ModelHandle> FindTextModel(const Repository& repository, std::string_view name,
                                          std::optional<int64_t> version, v1::TextModel::Task task);

}  // namespace kiln
