#include "core/engine/job.h"

#include <algorithm>

#include "absl/time/clock.h"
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

}  // namespace kiln
