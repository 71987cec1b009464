#include "core/engine/engine.h"

#include <algorithm>
#include <future>
#include <map>
#include <new>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/engine/batch_builder.h"
#include "core/engine/batch_run.h"
#include "core/engine/inputs.h"
#include "core/engine/slices.h"
#include "core/engine/supervisor.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "core/graph/binding.h"
#include "core/graph/burn_versions.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

// A job that takes less than this may run on the calling thread, though that holds up the thread's
// other calls. Handing it to a worker costs two thread switches, and moves the data to another
// core's cache.
constexpr std::chrono::microseconds kCheap(500);
// A job that takes less than this is over too soon for another thread to be woken meanwhile.
constexpr std::chrono::microseconds kBrief(200);

// What a cached module takes besides its packed weights.
constexpr size_t kModuleOverhead = 2048;

absl::Status CheckInput(const Request::Input& input, const Limits& limits) {
  if (input.spec.rank() > limits.record.rank) {
    return absl::ResourceExhaustedError(absl::StrCat("its rank is ", input.spec.rank(),
                                                     ", but --max-rank is ", limits.record.rank));
  }
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, input.spec.CheckedBytes());
  if (bytes == input.data.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(input.spec, " takes ", bytes, " bytes, but its data has ", input.data.size()));
}

Tensor CopyOf(const Request::Input& input, BufferPool& buffers) {
  Tensor tensor = buffers.Allocate(input.spec);
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  std::ignore =
      absl::CopyCordToSpan(input.data, {reinterpret_cast<char*>(bytes.data()), bytes.size()});
  return tensor;
}

// Whether the input is kept during the run, so that a failure can be traced to it.
bool IsKept(const Job& job, const Request::Input& input) {
  return !job.request.op &&
         std::ranges::count(job.graph->index_limits(), input.name, &IndexLimit::input) > 0;
}

// Makes the only copy of each input, and releases the transport's buffers at once.
std::vector<Tensor> TakeInputs(Job& job, BufferPool& buffers) {
  std::vector<Tensor> tensors;
  tensors.reserve(job.request.inputs.size());
  for (Request::Input& input : job.request.inputs) {
    tensors.push_back(CopyOf(input, buffers));
    if (!IsKept(job, input)) input.data.Clear();
  }
  return tensors;
}

NamedSpecs InputSpecs(const Job& job) {
  NamedSpecs specs;
  for (const Request::Input& input : job.request.inputs) specs.Add(input.name, input.spec);
  return specs;
}

// Says which of the caller's inputs made the job's graph fail.
absl::Status Blame(const Job& job, const absl::Status& status, BufferPool& buffers) {
  if (job.request.op || !absl::IsInvalidArgument(status)) return status;
  for (const IndexLimit& limit : job.graph->index_limits()) {
    ABSL_RETURN_IF_ERROR(limit.Check(CopyOf(InputOf(job, limit.input), buffers)));
  }
  return WithInputs(status, InputSpecs(job));
}

// Rethrows what `work` throws.
void RunAndWait(Scheduler& scheduler, size_t queue,
                absl::FunctionRef<void(Scheduler::Running&)> work) {
  std::packaged_task<void(Scheduler::Running&)> task(work);
  std::future<void> done = task.get_future();
  scheduler.Submit(queue, std::move(task));
  done.get();
}

void NotePace(const CompiledGraph& graph, std::chrono::duration<double> time, int64_t elements) {
  if (elements == 0) return;
  graph.pace().seconds_per_element.store(time.count() / elements, std::memory_order_relaxed);
}

}  // namespace

Engine::Engine(const Repository& repository, Caches& caches, const Limits& limits, Threads threads)
    : repository_(repository),
      caches_(caches),
      limits_(limits),
      threads_per_request_(threads.per_request.value_or(1)),
      borrows_(!threads.per_request && threads.total > 1),
      team_bytes_(static_cast<size_t>(MemoryBudget::kForBorrowedWorkers * limits.memory_bytes)),
      admission_(limits, repository.model_bytes()),
      scheduler_(threads.total / threads_per_request_) {}

absl::StatusOr<size_t> Engine::PlanOp(Job& job, const NamedSpecs& inputs) {
  v1::Op& op = *job.request.op;
  const ModelVersion* model = job.response.model.get();
  ABSL_ASSIGN_OR_RETURN(const OpDefinition* definition, FindOp(op));
  if (model != nullptr) {
    if (!model->record) {
      return absl::PermissionDeniedError(
          "it offers only its graph; its manifest does not say expose_modules: true");
    }
    AdoptBurnFormula(*model->record, op);
    if (auto warning = FindChangedDefault(*model->record, op, job.request.path)) {
      job.response.warnings.push_back(*std::move(warning));
    }
  }
  if (definition->fill_defaults != nullptr) definition->fill_defaults(op);
  const Caches::ModuleKey key(model == nullptr ? 0 : model->serial, job.request.path,
                              op.SerializeAsString());
  job.module = caches_.modules.Find(key);
  const bool cached = job.module != nullptr;
  if (!cached) {
    NamedTensors weights;
    if (model != nullptr) {
      ABSL_ASSIGN_OR_RETURN(weights, FindWeights(op, *model->record, job.request.path));
    }
    ABSL_ASSIGN_OR_RETURN(job.module, Module::Create(op, weights));
  }

  const auto plan = std::make_shared<Plan>();
  job.plan = plan;
  Plan::Values values;
  for (const auto& [name, spec] : inputs) values.Add(name, plan->AddInput(spec));
  ABSL_ASSIGN_OR_RETURN(const Plan::Values outputs,
                        plan->AddStep("", *job.module, values, limits_.op));
  ABSL_RETURN_IF_ERROR(About(job.module->name(), plan->SetOutputs(outputs, job.request.outputs)));
  if (!cached) {
    // Weights that come in a request are packed for that call alone, so they are not charged to the
    // cache, where they would evict hosted weights.
    if (model != nullptr) job.unpacked_bytes = plan->prepared_bytes();
    // A module is cached only once it has given a valid plan.
    const size_t bytes = kModuleOverhead + std::get<2>(key).size() + job.unpacked_bytes;
    caches_.modules.Insert(key, job.module, bytes);
  }
  return absl::HashOf(key);
}

absl::StatusOr<size_t> Engine::PlanGraph(Job& job, const NamedSpecs& inputs) {
  const ModelVersion& model = *job.response.model;
  if (model.graph == nullptr && !model.import_error.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it has no graph, since it could not be imported: ", model.import_error.message()));
  }
  if (model.graph == nullptr) {
    return absl::FailedPreconditionError(
        "it has no graph, since it has no manifest with nodes; its modules serve as the weights of "
        "ops");
  }
  ABSL_ASSIGN_OR_RETURN(job.plan, plans_.Get(model, *job.graph, inputs, job.request.outputs));
  return absl::HashOf(model.serial, job.graph);
}

absl::Status Engine::Prepare(Job& job) {
  const Request& request = job.request;
  if (request.model || !request.op) {
    ABSL_ASSIGN_OR_RETURN(job.response.model,
                          repository_.Find(request.model.value_or(""), request.version));
  }
  ABSL_RETURN_IF_ERROR(CompleteInputs(job, QueueOf(job)));
  size_t fingerprint = 0;
  for (const Request::Input& input : request.inputs) {
    if (const absl::Status status = CheckInput(input, limits_); !status.ok()) {
      return About(absl::StrCat("tensor ", Quoted(input.name)), status);
    }
    job.elements += input.spec.elements();
    fingerprint = absl::HashOf(fingerprint, input.spec);
  }
  const NamedSpecs inputs = InputSpecs(job);
  ABSL_ASSIGN_OR_RETURN(const size_t work,
                        request.op ? PlanOp(job, inputs) : PlanGraph(job, inputs));
  job.fingerprint = absl::HashOf(fingerprint, work, job.unpacked_bytes);
  return Reserve(job);
}

absl::Status Engine::Reserve(Job& job) {
  const Plan::Footprint footprint = job.plan->Measure(threads_per_request_);
  if (footprint.outputs > limits_.output_bytes) {
    return Refusal("output_bytes",
                   absl::ResourceExhaustedError(
                       absl::StrCat("the outputs would take ", footprint.outputs,
                                    " bytes, but --max-output-bytes is ", limits_.output_bytes)));
  }
  const size_t received = InputBytes(job);
  size_t most = 0;
  const size_t aim = SliceBytes(admission_.budget().ForRequestsAtBest());
  const auto slicing = SlicingOf(job, footprint, aim, limits_.op, threads_per_request_);
  if (!slicing) job.fit = FitOf(job, footprint, aim / 4, limits_);
  if (slicing) {
    job.slices = slicing->slices;
    most = received + footprint.outputs + slicing->peak;
  } else if (job.fit) {
    most = job.fit->bytes;
  } else {
    most = footprint.peak + job.unpacked_bytes;
    for (const Request::Input& input : job.request.inputs) {
      if (IsKept(job, input)) most += input.data.size();
    }
    // The inputs exist twice while they are copied.
    most = std::max(most, 2 * received);
  }
  job.run_bytes = most - received;
  // Outputs that share a buffer count once in the peak.
  const size_t held = std::min(most, std::max(received, footprint.outputs));
  return job.ticket.Reserve({QueueOf(job), held, most - held});
}

std::chrono::nanoseconds Engine::ExpectedTime(const Job& job) const {
  if (const auto latest = run_times_.Latest(job.fingerprint)) return *latest;
  if (job.request.op) return {};
  return absl::ToChronoNanoseconds(
      absl::Seconds(job.graph->pace().seconds_per_element * job.elements));
}

void Engine::Submit(Job& job, absl::AnyInvocable<void() &&> done) {
  job.done = std::move(done);
  job.response.status = Prepare(job);
  if (!job.response.status.ok()) return Finish(job);
  job.submitted = Clock::now();
  // On this thread the job gets one thread, whereas its recorded time is that of a whole worker.
  const auto time_here = run_times_.Latest(job.fingerprint).value_or(kCheap) * threads_per_request_;
  // The scheduler looks for waiting jobs as this returns, so the scratch memory must be free by
  // then.
  const auto run_here = [&](Running& running) {
    if (time_here >= kBrief && job.before_long_run != nullptr) job.before_long_run();
    Run(job, running, /*in_place=*/true);
    Conclude(job);
  };
  if (time_here < kCheap && scheduler_.TryRunHere(&job, run_here)) {
    return std::exchange(job.done, nullptr)();
  }
  scheduler_.Submit(
      QueueOf(job), [this, &job](Running& running) { RunWithOthersWaiting(job, running); },
      ExpectedTime(job), &job);
}

void Engine::RunOnWorker(size_t queue, Response& response, absl::FunctionRef<void(Context&)> work) {
  const auto add = [](std::optional<std::chrono::nanoseconds>& total, Clock::time_point since) {
    total = total.value_or(std::chrono::nanoseconds()) + (Clock::now() - since);
  };
  const Clock::time_point submitted = Clock::now();
  RunAndWait(scheduler_, queue, [&](Running& /*running*/) {
    add(response.queue_time, submitted);
    const Clock::time_point started = Clock::now();
    Context context{caches_.buffers, caches_.primitives, threads_per_request_};
    work(context);
    add(response.compute_time, started);
  });
}

absl::Status Engine::RunSupervised(size_t queue, const Context& context,
                                   absl::FunctionRef<absl::Status(Context&)> work) {
  absl::Status status;
  RunAndWait(scheduler_, queue, [&](Running& running) {
    Supervisor supervisor(running, limits_.run_time);
    Context supervised = context;
    supervised.proceed = [&]() -> absl::Status {
      ABSL_RETURN_IF_ERROR(context.proceed());
      return supervisor.Proceed();
    };
    status = work(supervised);
  });
  return status;
}

absl::Status Engine::CheckTimely(const Job& job) const {
  ABSL_RETURN_IF_ERROR(CheckWanted(job));
  if (job.deadline == absl::InfiniteFuture()) return absl::OkStatus();
  // Under overload every job reaches a worker just before its deadline. If all of them ran, none
  // would be answered in time.
  const auto left = absl::ToChronoMicroseconds(job.deadline - absl::Now());
  const auto expected = run_times_.Latest(job.fingerprint);
  if (!expected || left >= 2 * *expected || left >= *job.response.queue_time || queued() == 0) {
    return absl::OkStatus();
  }
  return Refusal("expired", absl::DeadlineExceededError(
                                "the request waited too long to be answered by its deadline"));
}

bool Engine::Begin(Job& job, Clock::time_point now) const {
  job.response.queue_time = now - job.submitted;
  job.response.status = CheckTimely(job);
  return job.response.status.ok();
}

void Engine::DropUnwanted(std::vector<Job*>& jobs) const {
  std::erase_if(jobs, [&, now = Clock::now()](Job* job) {
    if (Begin(*job, now)) return false;
    Finish(*job);
    return true;
  });
}

void Engine::Run(Job& job, Running& running, bool in_place) {
  Response& response = job.response;
  if (!Begin(job, Clock::now())) return;
  make_room_(job.run_bytes);

  Supervisor supervisor(running, limits_.run_time, in_place ? nullptr : team_bytes());
  const auto proceed = [&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(CheckWanted(job));
    return supervisor.Proceed();
  };
  Context context{caches_.buffers, caches_.primitives, in_place ? 1 : threads_per_request_,
                  std::move(response.warnings), proceed};
  absl::StatusOr<NamedTensors> outputs;
  try {
    outputs = job.slices > 1 ? RunInSlices(job, limits_.op, context)
                             : job.plan->Run(TakeInputs(job, caches_.buffers), context);
    response.status = Blame(job, outputs.status(), caches_.buffers);
  } catch (const std::bad_alloc&) {
    response.status = absl::ResourceExhaustedError("out of memory");
  }
  NoteTimes(job, supervisor.time());
  response.warnings = std::move(context.warnings);
  if (!response.status.ok()) return;
  response.outputs = *std::move(outputs);
  response.batch_size = 1;
  const auto time_alone = supervisor.time_alone();
  run_times_.Note(job.fingerprint, time_alone);
  if (!job.request.op) NotePace(*job.graph, time_alone, job.elements);
}

void Engine::RunWithOthersWaiting(Job& job, Running& running) {
  if (job.fit) {
    BatchBuilder batch(job, limits_);
    std::vector<Job*> jobs =
        scheduler_.Withdraw(running, [&](const Job& other) { return batch.Add(other); });
    if (!jobs.empty()) {
      jobs.insert(jobs.begin(), &job);
      return RunTogether(std::move(jobs), running);
    }
  }
  Run(job, running);
  Finish(job);
}

void Engine::RunTogether(std::vector<Job*> jobs, Running& running) {
  DropUnwanted(jobs);
  switch (jobs.size() > 1 ? TryAsOne(jobs, running) : Outcome::kRunSingly) {
    case Outcome::kAnswered:
      for (Job* job : jobs) Finish(*job);
      return;
    case Outcome::kRunInHalves: {
      const auto middle = jobs.begin() + jobs.size() / 2;
      RunTogether({jobs.begin(), middle}, running);
      RunTogether({middle, jobs.end()}, running);
      return;
    }
    case Outcome::kRunByLength: {
      std::map<int64_t, std::vector<Job*>> by_length;
      for (Job* job : jobs) by_length[job->fit->length].push_back(job);
      for (auto& [length, alike] : by_length) RunTogether(std::move(alike), running);
      return;
    }
    case Outcome::kRunSingly:
      for (Job* job : jobs) {
        Run(*job, running);
        Finish(*job);
      }
  }
}

Engine::Outcome Engine::TryAsOne(std::span<Job* const> jobs, Running& running) {
  Supervisor supervisor(running, limits_.run_time, team_bytes());
  const auto proceed = [&] { return ProceedTogether(jobs, supervisor); };
  Context context{caches_.buffers, caches_.primitives, threads_per_request_, {}, proceed};
  absl::StatusOr<std::vector<NamedTensors>> answers;
  try {
    answers = RunAsOne(jobs, limits_.op, context);
  } catch (const std::bad_alloc&) {
    return Outcome::kRunInHalves;
  }
  // Every job may have caused these, so halving the batch may not help.
  if (!context.warnings.empty() || supervisor.overran()) return Outcome::kRunSingly;
  // Halving finds a bad request in a few runs, and leaves most of the others in batches.
  if (!answers.ok()) return Outcome::kRunInHalves;
  const auto differs = [&](Job* job) { return job->fit->length != jobs.front()->fit->length; };
  if (context.padding_counts && std::ranges::any_of(jobs, differs)) return Outcome::kRunByLength;

  const auto time = supervisor.time();
  int64_t elements = 0;
  Response* first = nullptr;
  for (size_t i = 0; i < jobs.size(); ++i) {
    Response& response = jobs[i]->response;
    elements += jobs[i]->elements;
    NoteTimes(*jobs[i], time);
    response.status = CheckWanted(*jobs[i]);
    if (!response.status.ok()) continue;
    response.outputs = std::move((*answers)[i]);
    if (first == nullptr) first = &response;
    ++first->batch_size;
  }
  NotePace(*jobs.front()->graph, supervisor.time_alone(), elements);
  return Outcome::kAnswered;
}

}  // namespace kiln
