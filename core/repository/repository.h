// The models being served, by name and version.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/os/serial_queues.h"
#include "core/repository/model_version.h"
#include "core/resources/caches.h"
#include "core/resources/memory_budget.h"
#include "core/store/name.h"
#include "kiln/v1/models.pb.h"

namespace kiln {

// Thread-safe. Find() never waits for a load, and whoever drops the last handle of a model does not
// pay for its destruction. It must outlive its handles.
class Repository {
 public:
  // One version. With neither a model nor an error, and unless it is loading, it has been unloaded.
  struct Entry {
    v1::ModelSummary::State state() const;

    ModelHandle model;
    // Why the latest load failed. A `model` that was loaded earlier keeps serving.
    absl::Status error;
    bool loading = false;
    // As in v1::ModelSummary.
    std::string warning;
  };
  // The newest first. An error about the model as a whole is stored under version 0.
  using Versions = std::map<int64_t, Entry, std::greater<>>;
  using Table = std::map<std::string, Versions, std::less<>>;

  // `patience` is the longest that SettledBytes() waits.
  explicit Repository(Caches& caches, absl::Duration patience = absl::Seconds(1))
      : caches_(caches), patience_(patience) {}
  ~Repository();

  // Lets Find() and List() take `alias` for `name`, unless it is a model's own name or several
  // models have it.
  void AddAlias(std::string alias, const ModelName& name);
  // The name that `text` is or stands for. No model need have it.
  absl::StatusOr<ModelName> Resolve(std::string_view text) const;

  // By default the newest version that serves. NOT_FOUND lists what there is, UNAVAILABLE means
  // that the version is loading, and FAILED_PRECONDITION says why it did not load.
  absl::StatusOr<ModelHandle> Find(std::string_view name, std::optional<int64_t> version) const;

  Table List() const;
  // Empty for an unknown name.
  Versions List(std::string_view name) const;

  // Gives `model` its serial, and counts its memory until it has been destroyed.
  ModelHandle Adopt(std::unique_ptr<ModelVersion> model);

  // Atomically replaces all of a model's entries. Empty `versions` remove the model.
  void Publish(const ModelName& name, Versions versions);

  // Changes, from `from` bytes to `to`, the memory counted for something that shares the models'
  // budget, such as a training run. Returns false, changing nothing, if that is an increase and the
  // total would pass `limit`.
  bool Recount(size_t from, size_t to, size_t limit);

  // The memory that the models hold, after waiting up to `patience` for versions that no longer
  // serve to be destroyed. `unpublished` is the number of versions that have been adopted but
  // not yet published, which are not waited for.
  size_t SettledBytes(size_t unpublished = 0) const;

  // For readers that must not wait. `held` follows SettledBytes().
  const ModelBytes& model_bytes() const { return bytes_; }
  void SetLoadingBytes(size_t bytes) { bytes_.loading = bytes; }

 private:
  absl::StatusOr<std::string_view> NameOf(std::string_view text) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Destroy(const ModelVersion* model);

  Caches& caches_;
  const absl::Duration patience_;
  mutable absl::Mutex mutex_;
  Table table_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::set<std::string>, std::less<>> aliases_ ABSL_GUARDED_BY(mutex_);

  mutable absl::Mutex memory_mutex_;
  uint64_t adopted_ ABSL_GUARDED_BY(memory_mutex_) = 0;
  size_t alive_ ABSL_GUARDED_BY(memory_mutex_) = 0;
  // `held` changes only under `memory_mutex_`.
  ModelBytes bytes_;
  // Destroys models.
  SerialQueues disposal_;
};

}  // namespace kiln
