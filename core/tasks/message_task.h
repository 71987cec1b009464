// What the tasks share whose request and response are messages of kiln.v1.Text or kiln.v1.Image.

#pragma once

#include <optional>
#include <utility>

#include "core/tasks/list_task.h"
#include "core/tasks/tasks.h"

namespace kiln {

// `Base` is TextTask or ImageTask.
template <typename Base, typename Question, typename Reply>
class MessageTask : public Base {
 public:
  MessageTask(Question request, Encoding<Question, Reply> encode)
      : request_(std::move(request)), encode_(std::move(encode)) {}

  Task::Target target() const final {
    const auto& options = request_.options();
    return {options.id(), request_.model(),
            options.has_version() ? std::optional(options.version()) : std::nullopt,
            this->ability()};
  }

 protected:
  absl::Cord Encode(v1::TextReport report) override {
    *response_.mutable_report() = std::move(report);
    return encode_(request_, response_);
  }

  const Question request_;
  Reply response_;

 private:
  Encoding<Question, Reply> encode_;
};

}  // namespace kiln
