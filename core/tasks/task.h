// What one request's texts or images are turned into on their way to a model, and back.

#pragma once

#include <google/protobuf/repeated_ptr_field.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/engine/engine.h"
#include "core/tasks/model_choice.h"

namespace kiln {

// SubmitTask() calls its methods, in the order in which they are declared. Not thread-safe.
class Task {
 public:
  using Texts = google::protobuf::RepeatedPtrField<std::string>;

  // What the request says of itself and of its model.
  struct Target {
    std::string_view id;
    std::string_view model;
    std::optional<int64_t> version;
    Ability ability;
  };

  virtual ~Task() = default;

  virtual Target target() const = 0;

  // Checks the request against a model that has the ability, and that outlives every later call.
  virtual absl::Status Begin(const Model& model, const Limits& limits) = 0;

  // What the engine should run next. `held_bytes` leaves out the request itself. Sets `job.task` to
  // the task that the work is for. Most tasks end with their first work.
  virtual absl::StatusOr<Engine::TaskWork> PlanWork(const Engine& engine, Job& job) = 0;

  // Whether the job's response is complete.
  virtual bool ended() const = 0;
};

}  // namespace kiln
