// What the tasks share whose request and response are messages of kiln.v1.Text.

#pragma once

#include "core/errors/invalid.h"
#include "core/tasks/message_task.h"
#include "core/tasks/text/text_task.h"

namespace kiln {

template <typename Question, typename Reply>
class TextMessageTask : public MessageTask<TextTask, Question, Reply> {
 public:
  using MessageTask<TextTask, Question, Reply>::MessageTask;

  const v1::TextOptions& options() const final { return this->request_.options(); }
  const Task::Texts& texts() const final { return this->request_.texts(); }

 protected:
  // For a request that has `pairs`.
  absl::Status CheckPairs() const {
    const Task::Texts& pairs = this->request_.pairs();
    if (pairs.empty() || pairs.size() == texts().size()) return absl::OkStatus();
    return Invalid("the request has ", texts().size(), " texts, but ", pairs.size(), " pairs");
  }
  TextTask::Input PairAt(int index) const {
    const Task::Texts& pairs = this->request_.pairs();
    if (pairs.empty() || pairs[index].empty()) return {texts()[index]};
    return {texts()[index], pairs[index]};
  }
};

}  // namespace kiln
