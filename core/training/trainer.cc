#include "core/training/trainer.h"

#include <limits>
#include <new>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/training/hosted_run.h"

namespace kiln {
namespace {

// Separate from the model's inference queue, so that the scheduler alternates between the two.
size_t TrainingQueue(const Job& job) { return absl::HashOf(*job.request.model, 't'); }

// A file system's PERMISSION_DENIED or NOT_FOUND would look to the caller like a wrong token or an
// unknown run.
absl::Status AsPrecondition(const absl::Status& status) {
  const bool misleads = absl::IsPermissionDenied(status) || absl::IsNotFound(status);
  return misleads ? absl::FailedPreconditionError(status.message()) : status;
}

}  // namespace

Trainer::Trainer(Repository& repository, Caches& caches, Engine& engine)
    : repository_(repository), caches_(caches), engine_(engine) {}

Trainer::~Trainer() = default;

void Trainer::Submit(Job& job, size_t received_bytes, Work call,
                     absl::AnyInvocable<void() &&> done) {
  job.response.status = job.ticket.Reserve({TrainingQueue(job), received_bytes});
  SerialQueues::Task task = [this, &job, received_bytes, call = std::move(call),
                             done = std::move(done)]() mutable {
    if (job.response.status.ok()) job.response.status = RunCall(job, received_bytes, call);
    call = nullptr;  // It holds the request.
    // The reply is within what the call has reserved.
    job.ticket.Settle(std::numeric_limits<size_t>::max());
    std::move(done)();
  };
  if (job.response.status.ok()) {
    if (queues_.Submit(*job.request.model, task)) return;
    job.response.status = absl::ResourceExhaustedError("the system has no thread for the call");
  }
  std::move(task)();
}

absl::Status Trainer::RunCall(Job& job, size_t received_bytes, Work& call) {
  const Limits& limits = engine_.limits();
  const size_t queue = TrainingQueue(job);
  const auto compute = [&](absl::FunctionRef<void(Context&)> work) {
    engine_.RunOnWorker(queue, job.response, work);
  };
  const auto reserve = [&](size_t bytes) {
    return job.ticket.Reserve({queue, received_bytes + bytes});
  };
  const train::Budget budget{.buffers = caches_.buffers,
                             .compute = compute,
                             .threads = engine_.threads_per_request(),
                             .reserve = reserve,
                             .proceed = [&job] { return CheckWanted(job); },
                             .rank = limits.record.rank,
                             .output_bytes = limits.output_bytes,
                             .op_limits = limits.op};
  ABSL_RETURN_IF_ERROR(budget.proceed());
  try {
    return call(budget);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

absl::StatusOr<HostedRun*> Trainer::Find(const std::string& model, const std::string& id) const {
  absl::MutexLock lock(mutex_);
  const auto found = runs_.find(model);
  if (found != runs_.end() && (id.empty() || id == found->second->id())) return found->second.get();
  return absl::NotFoundError(absl::StrCat(
      "this server has no run ", id.empty() ? "" : Quoted(id) + " ", "of model ", Quoted(model),
      "; a run ends when it is stopped, and with the process that it was started on"));
}

absl::StatusOr<HostedRun*> Trainer::FindNamed(const std::string& model,
                                              const std::string& id) const {
  if (id.empty()) return absl::InvalidArgumentError("run_id is missing; Start and Get return it");
  return Find(model, id);
}

void Trainer::Note(const std::string& model, const HostedRun& hosted, std::optional<double> loss) {
  absl::MutexLock lock(mutex_);
  Progress& progress = progress_[model];
  progress = {hosted.run().step(), hosted.base_step(), hosted.run().bytes(),
              loss ? loss : progress.loss};
}

absl::StatusOr<v1::StartResponse> Trainer::Start(Loader& loader, v1::StartRequest& request,
                                                 const train::Budget& budget) {
  if (!request.unknown_fields().empty()) {
    return absl::UnimplementedError("the request has a field that this server does not know");
  }
  HostedRun* hosted = Find(request.model(), "").value_or(nullptr);
  if (hosted == nullptr) {
    auto started = HostedRun::Start(loader, repository_, engine_.limits().record, request, budget);
    if (absl::IsPermissionDenied(started.status())) return AsPrecondition(started.status());
    ABSL_RETURN_IF_ERROR(started.status());
    hosted = started->get();
    Note(request.model(), *hosted);
    absl::MutexLock lock(mutex_);
    runs_[request.model()] = *std::move(started);
  } else if (request.request_id().empty() || request.request_id() != hosted->request_id()) {
    return absl::AlreadyExistsError(absl::StrCat("model ", Quoted(request.model()),
                                                 " has a run already, ", hosted->id(), ", at step ",
                                                 hosted->run().step(), "; stop that one first"));
  }
  v1::StartResponse response;
  *response.mutable_run() = hosted->Describe();
  response.mutable_warnings()->Assign(hosted->warnings().begin(), hosted->warnings().end());
  return response;
}

absl::StatusOr<v1::StepResponse> Trainer::Step(v1::StepRequest& request,
                                               const train::Budget& budget) {
  ABSL_ASSIGN_OR_RETURN(HostedRun * hosted, FindNamed(request.model(), request.run_id()));
  ABSL_ASSIGN_OR_RETURN(v1::StepResponse response, hosted->Step(request, budget));
  Note(request.model(), *hosted,
       response.has_loss() ? std::optional(response.loss()) : std::nullopt);
  return response;
}

absl::StatusOr<v1::PublishResponse> Trainer::Publish(const v1::PublishRequest& request,
                                                     const train::Budget& budget) {
  ABSL_ASSIGN_OR_RETURN(HostedRun * hosted, FindNamed(request.model(), request.run_id()));
  absl::StatusOr<v1::PublishResponse> response = hosted->Publish(request, budget);
  if (!response.ok()) return AsPrecondition(response.status());
  Note(request.model(), *hosted);
  return response;
}

absl::StatusOr<v1::GetResponse> Trainer::Get(const v1::GetRequest& request,
                                             const train::Budget& budget) {
  ABSL_ASSIGN_OR_RETURN(const HostedRun* hosted, Find(request.model(), request.run_id()));
  ABSL_ASSIGN_OR_RETURN(v1::GetResponse response, hosted->run().Get(request, budget));
  *response.mutable_run() = hosted->Describe();
  return response;
}

absl::StatusOr<v1::StopResponse> Trainer::Stop(const v1::StopRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const HostedRun* hosted, FindNamed(request.model(), request.run_id()));
  v1::StopResponse response;
  *response.mutable_run() = hosted->Describe();
  LOG(INFO) << "model " << Quoted(request.model()) << ": run " << hosted->id() << " stops at step "
            << hosted->run().step();
  std::unique_ptr<HostedRun> ended;  // Freed after the lock is released.
  absl::MutexLock lock(mutex_);
  ended = std::move(runs_.extract(request.model()).mapped());
  progress_.erase(request.model());
  return response;
}

std::map<std::string, Trainer::Progress> Trainer::List() const {
  absl::MutexLock lock(mutex_);
  return progress_;
}

}  // namespace kiln
