#include "server/telemetry/call_recorder.h"

#include <chrono>
#include <ctime>

#include "core/ops/registry.h"
#include "server/telemetry/log.h"

namespace kiln {
namespace {

void LogCall(const Metrics::Call& call, const Request& request, const CallerIds& ids,
             const absl::Status& status) {
  const absl::LogSeverity severity = status.ok()                ? absl::LogSeverity::kInfo
                                     : absl::IsInternal(status) ? absl::LogSeverity::kError
                                                                : absl::LogSeverity::kWarning;
  Log(severity, "request",
      {{"method", call.method},
       {"id", request.id},
       {"request_id", ids.request_id},
       {"traceparent", ids.traceparent},
       {"op", request.op ? OpName(*request.op) : ""},
       {"model", request.model.value_or("")},
       {"code", absl::StatusCodeToString(status.code())},
       {"seconds", std::chrono::duration<double>(call.time).count()},
       {"error", status.message()}});
}

void Tally(const Metrics::Call& call, const Response& response, Statistics::Totals& totals) {
  if (!response.status.ok()) return totals.failed.Add(call.time);
  totals.succeeded.Add(call.time);
  totals.queued.Add(*response.queue_time);
  totals.computed.Add(*response.compute_time);
  totals.runs += response.batch_size > 0 ? 1 : 0;
  totals.latest = std::chrono::system_clock::now();
}

}  // namespace

bool CallRecorder::ShouldLog(const absl::Status& status) {
  if (log_ != LogRequests::kFailed) return log_ == LogRequests::kAll;
  if (status.ok()) return false;
  // Under overload, a line for each refusal would be a second overload.
  constexpr int kFailuresPerSecond = 10;
  if (const int64_t now = std::time(nullptr); second_.exchange(now) != now) failures_ = 0;
  return ++failures_ <= kFailuresPerSecond;
}

void CallRecorder::Record(const Metrics::Call& call, const Job& job, const CallerIds& ids) {
  const Response& response = job.response;
  metrics_->Record(call, job);
  if (response.model != nullptr) {
    response.model->statistics.Update([&](auto& totals) { Tally(call, response, totals); });
  }
  if (ShouldLog(response.status)) LogCall(call, job.request, ids, response.status);
}

void CallRecorder::Record(const Metrics::Call& call, const absl::Status& status,
                          const CallerIds& ids) {
  metrics_->Record(call, status);
  if (ShouldLog(status)) LogCall(call, {}, ids, status);
}

}  // namespace kiln
