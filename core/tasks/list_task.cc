#include "core/tasks/list_task.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::Status ListTask::Begin(const Model& model, const Limits& limits) {
  if (count() > limits.request_texts) {
    return Refusal("request_texts", absl::ResourceExhaustedError(absl::StrCat(
                                        "the request has ", count(), " ", noun(),
                                        ", but --max-request-texts is ", limits.request_texts)));
  }
  most_reply_bytes_ = output_limit_ = limits.output_bytes;
  return CheckItems(model, limits);
}

absl::Status ListTask::AboutItem(int index, const absl::Status& status) const {
  return status.ok() ? status : About(absl::StrCat(noun(), "[", PositionOf(index), "]"), status);
}

void ListTask::End(v1::TextReport report, Response& response) {
  report.set_model(response.model->name);
  report.set_version(response.model->version);
  for (const Warning& warning : response.warnings) report.add_warnings(warning.message);
  response.encoded = Encode(std::move(report));
  ended_ = true;
}

absl::Status ListTask::Charge(size_t bytes) {
  reply_bytes_ += bytes;
  if (reply_bytes_ <= most_reply_bytes_) return absl::OkStatus();
  const std::string_view bound = most_reply_bytes_ == output_limit_
                                     ? "--max-output-bytes"
                                     : "its part of the memory that the models leave for requests";
  return Refusal("output_bytes", absl::ResourceExhaustedError(absl::StrCat(
                                     "the reply would take more than ", bound, ", which is ",
                                     most_reply_bytes_, "; send fewer ", noun(), " at a time")));
}

size_t ListTask::BoundReply(size_t more, const Engine& engine) {
  // A reply is seldom near its worst case, so that alone must not have the request refused.
  const size_t share = std::max(engine.request_room() / 2, reply_bytes_);
  most_reply_bytes_ = std::min(most_reply_bytes_, share);
  return std::min(reply_bytes_ + more, most_reply_bytes_);
}

}  // namespace kiln
