// Prometheus metrics of the calls that the server has answered.

#pragma once

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "core/engine/job.h"

namespace kiln {

// Thread-safe. A label's value is only ever one of Kiln's own names or a hosted model's.
class Metrics final : public prometheus::Collectable {
 public:
  struct Call {
    // A string literal.
    std::string_view method;
    std::chrono::nanoseconds time{};
    size_t received_bytes = 0;
    size_t sent_bytes = 0;
  };

  Metrics();

  void Record(const Call& call, const Job& job);
  // For a call that has no Job.
  void Record(const Call& call, const absl::Status& status);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  // A method, an op and a model. Finding a series by its labels is too slow to do for each call.
  using Key = std::tuple<std::string_view, std::string_view, std::string>;
  struct Series {
    prometheus::Labels labels;
    prometheus::Histogram& total_time;
    prometheus::Histogram& queue_time;
    prometheus::Histogram& compute_time;
    prometheus::Counter& received_bytes;
    prometheus::Counter& sent_bytes;
    // Null unless the series is for requests that run a graph.
    prometheus::Histogram* batch_size = nullptr;
    // Null until a request with text has been answered.
    prometheus::Counter* texts = nullptr;
    prometheus::Counter* tokens = nullptr;
    prometheus::Counter* truncated = nullptr;
    // Null until a request with images has been answered.
    prometheus::Counter* images = nullptr;
    // By status code; null until there is such a call.
    std::array<prometheus::Counter*, 17> requests = {};
  };

  Series& Count(const Key& key, const Call& call, const absl::Status& status);
  void CountItems(Series& series, const Response::Counts& counts);

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Family<prometheus::Counter>& refusals_;
  prometheus::Family<prometheus::Counter>& warnings_;
  prometheus::Family<prometheus::Counter>& received_bytes_;
  prometheus::Family<prometheus::Counter>& sent_bytes_;
  prometheus::Family<prometheus::Counter>& texts_;
  prometheus::Family<prometheus::Counter>& tokens_;
  prometheus::Family<prometheus::Counter>& truncated_;
  prometheus::Family<prometheus::Counter>& images_;
  prometheus::Family<prometheus::Histogram>& total_time_;
  prometheus::Family<prometheus::Histogram>& queue_time_;
  prometheus::Family<prometheus::Histogram>& compute_time_;
  prometheus::Family<prometheus::Histogram>& batch_size_;

  absl::Mutex mutex_;
  absl::node_hash_map<Key, Series> series_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
