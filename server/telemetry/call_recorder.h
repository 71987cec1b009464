// Counts every answered call in the metrics, and logs it as --log-requests says.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/engine/job.h"
#include "server/config/settings.h"
#include "server/telemetry/metrics.h"

namespace kiln {

// What a caller sent so that its call can be found in the log.
struct CallerIds {
  std::string traceparent;
  std::string request_id;
};

// Thread-safe.
class CallRecorder {
 public:
  explicit CallRecorder(LogRequests log) : log_(log) {}

  void Record(const Metrics::Call& call, const Job& job, const CallerIds& ids);
  // For a call that has no Job.
  void Record(const Metrics::Call& call, const absl::Status& status, const CallerIds& ids);

  const std::shared_ptr<Metrics>& metrics() const { return metrics_; }

 private:
  bool ShouldLog(const absl::Status& status);

  const LogRequests log_;
  const std::shared_ptr<Metrics> metrics_ = std::make_shared<Metrics>();
  // The latest second in which a failure was logged, and how many there were in it.
  std::atomic<int64_t> second_ = 0;
  std::atomic<int> failures_ = 0;
};

}  // namespace kiln
