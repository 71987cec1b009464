// The changes to models that are in progress: loads, unloads, uploads and publishes.

#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/repository/repository.h"
#include "core/store/name.h"

namespace kiln {

// Thread-safe. It must outlive its changes.
//
// One model's changes run one at a time, and different models' run side by side. They share
// --max-model-bytes with the models that are loaded.
class Changes {
 public:
  // Fails once nobody wants the change. It may be called under a lock.
  using Wanted = std::function<absl::Status()>;

  // The sole right to change one model. Not thread-safe, but for Proceed() and Stop().
  class Change {
   public:
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change();

    const ModelName& name() const { return name_; }

    // Fails once the change should stop, and on every call after that.
    absl::Status Proceed() const;
    // Makes Proceed() fail with `why`.
    void Stop(const absl::Status& why);
    // From now on the change goes on even if its caller leaves.
    void OutliveCaller();

    // Calls `load` with the memory that it may use, and the memory that models and other changes
    // hold. It gets `estimate` at first. If it fails for memory, it is called again with all that
    // is left, and again as other changes free theirs.
    absl::Status Load(size_t estimate,
                      absl::FunctionRef<absl::Status(size_t granted, size_t taken)> load);
    // Within Load(), once the weights have been read: the change holds only `bytes`, until it
    // adopts a version or ends.
    void Hold(size_t bytes);

    ModelHandle Adopt(std::unique_ptr<ModelVersion> model);
    // Replaces the model's entries in the repository. The versions that it has adopted are among
    // them, or are being dropped.
    void Publish(Repository::Versions versions);

   private:
    friend class Changes;
    Change(Changes& changes, ModelName name, Wanted wanted);

    absl::Status CheckStopped() const;
    // Waits for `ready`, with the lock held, unless the change should stop.
    absl::Status Await(absl::FunctionRef<bool()> ready);

    Changes& changes_;
    const ModelName name_;
    const bool stoppable_;
    // The lock of `changes_` guards the rest.
    Wanted wanted_;
    absl::Status stopped_;
    size_t held_ = 0;
    // Whether `held_` is a grant, which will shrink once the weights have been read.
    bool reading_ = false;
    size_t unpublished_ = 0;
  };

  // `model_bytes` is --max-model-bytes.
  Changes(Repository& repository, size_t model_bytes)
      : repository_(repository), model_bytes_(model_bytes) {}

  // Waits for the model's earlier changes. Without `wanted`, nothing stops the change.
  absl::StatusOr<std::unique_ptr<Change>> Begin(const ModelName& name, Wanted wanted);

  // Stops the model's changes with `why`. Returns whether there were any.
  bool Stop(const ModelName& name, const absl::Status& why);
  // Stops every change with `why`, now and from now on.
  void StopAll(const absl::Status& why);

  bool IsChanging(const ModelName& name) const;

  // The memory that the models hold, once those that no longer serve are gone, and that the changes
  // hold.
  size_t HeldBytes() const;

 private:
  size_t Sum(size_t Change::* count) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Call it after each update of a Change.
  void Announce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Repository& repository_;
  const size_t model_bytes_;
  mutable absl::Mutex mutex_;
  absl::CondVar updated_;
  // The oldest first.
  std::list<Change*> changes_ ABSL_GUARDED_BY(mutex_);
  absl::Status stopped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
