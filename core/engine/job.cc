#include "core/engine/job.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::Status CheckWanted(const Job& job) {
  if (job.deadline != absl::InfiniteFuture() && absl::Now() >= job.deadline) {
    return Refusal("expired", absl::DeadlineExceededError(
                                  "the deadline passed before the request had finished"));
  }
  if (job.cancelled != nullptr && *job.cancelled) {
    return Refusal("cancelled", absl::CancelledError("the caller left"));
  }
  return absl::OkStatus();
}

const Request::Input& InputOf(const Job& job, std::string_view name) {
  return *std::ranges::find(job.request.inputs, name, &Request::Input::name);
}

size_t InputBytes(const Job& job) {
  size_t bytes = 0;
  for (const Request::Input& input : job.request.inputs) bytes += input.data.size();
  return bytes;
}

size_t QueueOf(const Job& job) {
  if (job.response.model != nullptr) return absl::HashOf(job.response.model->name);
  return absl::HashOf(job.request.op->kind_case());
}

void NoteTimes(Job& job, std::chrono::nanoseconds compute_time) {
  job.response.compute_time = compute_time;
  job.response.queue_time = std::max<std::chrono::nanoseconds>(
      std::chrono::steady_clock::now() - job.submitted - compute_time, {});
}

void Conclude(Job& job) {
  Response& response = job.response;
  if (!response.status.ok() && response.model != nullptr) {
    response.status = About(absl::StrCat("model ", Quoted(response.model->name)), response.status);
  }
  size_t reply_bytes = response.encoded.size();
  for (const auto& output : response.outputs) reply_bytes += output.value.spec().bytes();
  job.ticket.Settle(reply_bytes);
}

void Finish(Job& job) {
  Conclude(job);
  std::exchange(job.done, nullptr)();
}

}  // namespace kiln
