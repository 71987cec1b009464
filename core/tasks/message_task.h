// What the tasks share whose request and response are messages of kiln.v1.Text.

#pragma once

#include <string_view>
#include <utility>

#include "core/errors/invalid.h"
#include "core/tasks/tasks.h"

namespace kiln {

template <typename Question, typename Reply>
class MessageTask : public Task {
 public:
  MessageTask(Question request, Encoding<Question, Reply> encode)
      : request_(std::move(request)), encode_(std::move(encode)) {}

  std::string_view model_name() const final { return request_.model(); }
  const v1::TextOptions& options() const final { return request_.options(); }
  const Texts& texts() const final { return request_.texts(); }

  absl::Cord End(v1::TextReport report) override {
    *response_.mutable_report() = std::move(report);
    return encode_(request_, response_);
  }

 protected:
  // For a request that has `top_k`.
  absl::Status CheckTopK() const {
    if (!request_.has_top_k() || request_.top_k() > 0) return absl::OkStatus();
    return Invalid("top_k must be at least 1, but is ", request_.top_k());
  }

  // For a request that has `pairs`.
  absl::Status CheckPairs() const {
    if (request_.pairs().empty() || request_.pairs_size() == texts().size()) {
      return absl::OkStatus();
    }
    return Invalid("the request has ", texts().size(), " texts, but ", request_.pairs_size(),
                   " pairs");
  }
  Input PairAt(int index) const {
    if (request_.pairs().empty() || request_.pairs(index).empty()) return {texts()[index]};
    return {texts()[index], request_.pairs(index)};
  }

  const Question request_;
  Reply response_;

 private:
  Encoding<Question, Reply> encode_;
};

}  // namespace kiln
