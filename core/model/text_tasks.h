// The tasks that a manifest's `text` names. Thread-safe.

#pragma once

#include <algorithm>

#include "kiln/v1/text_model.pb.h"

namespace kiln {

// Whether `task` is the model's own task or one of its `other_tasks`. If so, a model that has
// loaded has a signature that takes only a text's inputs and gives the task's outputs.
inline bool DoesTextTask(const v1::TextModel& text, v1::TextModel::Task task) {
  return text.task() == task || std::ranges::count(text.other_tasks(), task) > 0;
}

}  // namespace kiln
