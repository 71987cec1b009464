// The training runs of one server, each within the budgets that its requests and models share.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/engine/engine.h"
#include "core/optimizer/budget.h"
#include "core/os/serial_queues.h"
#include "core/repository/loader.h"
#include "kiln/v1/training.pb.h"

namespace kiln {

class HostedRun;

// Thread-safe. One model's calls run one at a time, on a thread that is neither gRPC's nor a
// worker, and hand their arithmetic to the workers. The constructor's arguments must outlive it.
class Trainer {
 public:
  struct Progress {
    int64_t step = 0;
    int64_t base_step = 0;
    size_t bytes = 0;
    // Of the latest step that had one.
    std::optional<double> loss;
  };

  using Work = absl::AnyInvocable<absl::Status(const train::Budget&)>;

  Trainer(Repository& repository, Caches& caches, Engine& engine);
  ~Trainer();

  // Runs `call` after the earlier ones for the job's model, gives the job its status, and calls
  // `done`. The job holds a ticket, and its request took `received_bytes`.
  void Submit(Job& job, size_t received_bytes, Work call, absl::AnyInvocable<void() &&> done);

  // These are the calls of kiln.v1.Training, which says what they do. Each may be made only by a
  // Work that was submitted for the request's model.
  absl::StatusOr<v1::StartResponse> Start(Loader& loader, v1::StartRequest& request,
                                          const train::Budget& budget);
  absl::StatusOr<v1::StepResponse> Step(v1::StepRequest& request, const train::Budget& budget);
  absl::StatusOr<v1::PublishResponse> Publish(const v1::PublishRequest& request,
                                              const train::Budget& budget);
  absl::StatusOr<v1::GetResponse> Get(const v1::GetRequest& request, const train::Budget& budget);
  absl::StatusOr<v1::StopResponse> Stop(const v1::StopRequest& request);

  // Each run's progress, by model. Does not wait for calls in progress.
  std::map<std::string, Progress> List() const;

 private:
  absl::StatusOr<HostedRun*> Find(const std::string& model, const std::string& id) const;
  // Find(), for a call that must say which run it means.
  absl::StatusOr<HostedRun*> FindNamed(const std::string& model, const std::string& id) const;
  void Note(const std::string& model, const HostedRun& hosted, std::optional<double> loss = {});
  absl::Status RunCall(Job& job, size_t received_bytes, Work& call);

  Repository& repository_;
  Caches& caches_;
  Engine& engine_;

  mutable absl::Mutex mutex_;
  // A run is used or removed only by its model's queue in `queues_`.
  std::map<std::string, std::unique_ptr<HostedRun>> runs_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Progress> progress_ ABSL_GUARDED_BY(mutex_);
  // Last, so that the calls end first.
  SerialQueues queues_;
};

}  // namespace kiln
