// A version of a model that has been loaded to take traffic.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/model/model.h"

namespace kiln {

// The requests that one version has answered. Thread-safe.
class Statistics {
 public:
  struct Tally {
    void Add(std::chrono::nanoseconds spent) {
      ++count;
      time += spent;
    }

    uint64_t count = 0;
    std::chrono::nanoseconds time{};
  };

  struct Totals {
    Tally succeeded;
    Tally failed;
    // Of those that succeeded.
    Tally queued;
    Tally computed;
    // The runs of the graph or op. A batch of requests counts once.
    uint64_t runs = 0;
    std::chrono::system_clock::time_point latest;
  };

  template <typename Change>
  void Update(Change change) {
    absl::MutexLock lock(mutex_);
    change(totals_);
  }

  Totals totals() const {
    absl::MutexLock lock(mutex_);
    return totals_;
  }

 private:
  mutable absl::Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
};

struct ModelVersion : Model {
  // Its task, labels, limit and prompts. Null unless it takes text.
  const v1::TextModel* text_model() const {
    return graph != nullptr && graph->manifest().has_text() ? &graph->manifest().text() : nullptr;
  }

  std::string name;
  int64_t version = 0;
  // Unique to this load, even among loads of the same name and version.
  uint64_t serial = 0;
  // The model's folder or lone record; the folder of this version's files; and the Stamp() of those
  // files when they were loaded.
  std::filesystem::path place;
  std::filesystem::path folder;
  size_t stamp = 0;
  // Whether --model-id named it. Its files are then not the server's to change or to send.
  bool from_model_id = false;
  // As in v1::ModelSummary.
  std::string hub_id;
  std::string hub_commit;
  std::chrono::nanoseconds load_time{};
  mutable Statistics statistics;
};

// Keeps its model usable after the model is replaced or unloaded.
using ModelHandle = std::shared_ptr<const ModelVersion>;

}  // namespace kiln
