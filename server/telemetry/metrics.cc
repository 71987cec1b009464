#include "server/telemetry/metrics.h"

#include <utility>

#include "core/errors/refusal.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

auto& Counters(prometheus::Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

auto& Histograms(prometheus::Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
}

prometheus::Histogram::BucketBoundaries Buckets() {
  return {1e-5,  2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
          0.025, 0.05,   0.1,  0.25, 0.5,    1,    2.5,  5,      10};
}

double Seconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

Metrics::Metrics()
    : requests_(Counters(registry_, "kiln_requests_total", "Requests answered, by status code.")),
      refusals_(Counters(registry_, "kiln_refusals_total", "Requests turned down, by reason.")),
      warnings_(Counters(registry_, "kiln_warnings_total", "Warnings sent with responses.")),
      received_bytes_(Counters(registry_, "kiln_request_bytes_total", "The size of requests.")),
      sent_bytes_(Counters(registry_, "kiln_response_bytes_total", "The size of responses.")),
      texts_(Counters(registry_, "kiln_texts_total", "Texts in the requests that succeeded.")),
      tokens_(Counters(registry_, "kiln_text_tokens_total", "The tokens of those texts.")),
      truncated_(Counters(registry_, "kiln_texts_truncated_total", "Those texts that were cut.")),
      images_(Counters(registry_, "kiln_images_total", "Images in the requests that succeeded.")),
      total_time_(Histograms(registry_, "kiln_request_duration_seconds",
                             "From a request's arrival until its response is ready to send.")),
      queue_time_(Histograms(registry_, "kiln_queue_duration_seconds", "Waiting for a worker.")),
      compute_time_(Histograms(registry_, "kiln_compute_duration_seconds", "Running on one.")),
      batch_size_(Histograms(registry_, "kiln_batch_size", "The requests that one run answered.")) {
}

Metrics::Series& Metrics::Count(const Key& key, const Call& call, const absl::Status& status) {
  absl::ReleasableMutexLock lock(mutex_);
  auto found = series_.find(key);
  if (found == series_.end()) {
    const auto& [method, op, model] = key;
    const prometheus::Labels labels = {
        {"method", std::string(method)}, {"op", std::string(op)}, {"model", model}};
    found = series_
                .emplace(key, Series{labels, total_time_.Add(labels, Buckets()),
                                     queue_time_.Add(labels, Buckets()),
                                     compute_time_.Add(labels, Buckets()),
                                     received_bytes_.Add(labels), sent_bytes_.Add(labels)})
                .first;
    if (op.empty() && !model.empty()) {
      const prometheus::Histogram::BucketBoundaries sizes = {1, 2, 4, 8, 16, 32, 64, 128};
      found->second.batch_size = &batch_size_.Add(labels, sizes);
    }
  }
  Series& series = found->second;
  prometheus::Counter*& requests = series.requests.at(static_cast<int>(status.code()));
  if (requests == nullptr) {
    prometheus::Labels labels = series.labels;
    labels["code"] = absl::StatusCodeToString(status.code());
    requests = &requests_.Add(labels);
  }
  requests->Increment();
  lock.Release();
  series.total_time.Observe(Seconds(call.time));
  series.received_bytes.Increment(call.received_bytes);
  series.sent_bytes.Increment(call.sent_bytes);
  if (!status.ok()) {
    if (std::string reason = RefusalReason(status); !reason.empty()) {
      refusals_.Add({{"reason", std::move(reason)}}).Increment();
    }
  }
  return series;
}

void Metrics::CountItems(Series& series, const Response::Counts& counts) {
  const auto labels = [&] {
    prometheus::Labels without_op = series.labels;
    without_op.erase("op");
    return without_op;
  };
  absl::MutexLock lock(mutex_);
  if (counts.images > 0) {
    if (series.images == nullptr) series.images = &images_.Add(labels());
    series.images->Increment(counts.images);
  }
  if (counts.texts == 0) return;
  if (series.texts == nullptr) {
    series.texts = &texts_.Add(labels());
    series.tokens = &tokens_.Add(labels());
    series.truncated = &truncated_.Add(labels());
  }
  series.texts->Increment(counts.texts);
  series.tokens->Increment(counts.tokens);
  series.truncated->Increment(counts.truncated);
}

void Metrics::Record(const Call& call, const absl::Status& status) {
  Count({call.method, "", ""}, call, status);
}

void Metrics::Record(const Call& call, const Job& job) {
  const Response& response = job.response;
  const Key key(call.method, job.request.op ? OpName(*job.request.op) : "",
                response.model == nullptr ? "" : response.model->name);
  Series& series = Count(key, call, response.status);
  if (response.queue_time) series.queue_time.Observe(Seconds(*response.queue_time));
  if (response.compute_time) series.compute_time.Observe(Seconds(*response.compute_time));
  if (!response.status.ok()) return;
  if (series.batch_size != nullptr && response.batch_size > 0) {
    series.batch_size->Observe(response.batch_size);
  }
  if (response.counts.texts + response.counts.images > 0) CountItems(series, response.counts);
  for (const Warning& warning : response.warnings) {
    prometheus::Labels labels = series.labels;
    labels["kind"] = warning.kind;
    warnings_.Add(labels).Increment();
  }
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const { return registry_.Collect(); }

}  // namespace kiln
