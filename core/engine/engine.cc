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

// Each model has a queue, and so has each kind of op whose weights come in the request. An op's
// queue is keyed by its number, since a model may have an op's name.
size_t QueueOf(const Job& job) {
  if (job.response.model != nullptr) return absl::HashOf(job.response.model->name);
  return absl::HashOf(job.request.op->kind_case());
}

// Makes the only copy of each input, and releases the transport's buffers at once.
std::vector<Tensor> TakeInputs(Request& request, BufferPool& buffers) {
  std::vector<Tensor> tensors;
  tensors.reserve(request.inputs.size());
  for (Request::Input& input : request.inputs) {
    const std::span<std::byte> bytes =
        tensors.emplace_back(buffers.Allocate(input.spec)).mutable_bytes();
    std::ignore =
        absl::CopyCordToSpan(input.data, {reinterpret_cast<char*>(bytes.data()), bytes.size()});
    input.data.Clear();
  }
  return tensors;
}

// The job may be gone afterwards.
void Finish(Job& job) { std::exchange(job.done, nullptr)(); }

void NotePace(const ModelVersion& model, std::chrono::duration<double> time, int64_t elements) {
  model.seconds_per_element.store(time.count() / elements, std::memory_order_relaxed);
}

}  // namespace

absl::Status CheckWanted(const Job& job) {
  if (job.deadline != absl::InfiniteFuture() && absl::Now() >= job.deadline) {
    return Refusal("expired", absl::DeadlineExceededError(
                                  "the deadline passed before the request had finished"));
  }
  if (job.cancelled != nullptr && *job.cancelled) {
    return Refusal("cancelled", absl::CancelledError("the caller left"));
  }
  return absl::OkStatus();
}

Engine::Engine(const Repository& repository, Caches& caches, const Limits& limits, Threads threads)
    : repository_(repository),
      caches_(caches),
      limits_(limits),
      threads_per_request_(threads.per_request),
      admission_(limits),
      scheduler_(threads.total / threads.per_request) {}

absl::StatusOr<size_t> Engine::PlanOp(Job& job, const NamedSpecs& inputs) {
  v1::Op& op = *job.request.op;
  const ModelVersion* model = job.response.model.get();
  ABSL_ASSIGN_OR_RETURN(const OpDefinition* definition, FindOp(op));
  if (model != nullptr) {
    if (!model->record) {
      return absl::PermissionDeniedError(
          absl::StrCat("model ", Quoted(model->name),
                       " offers only its graph; its manifest does not say expose_modules: true"));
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

  Plan::Values values;
  for (const auto& [name, spec] : inputs) values.Add(name, job.plan.AddInput(spec));
  ABSL_ASSIGN_OR_RETURN(const Plan::Values outputs,
                        job.plan.AddStep("", *job.module, values, limits_.op));
  ABSL_RETURN_IF_ERROR(
      About(job.module->name(), job.plan.SetOutputs(outputs, job.request.outputs)));
  if (!cached) {
    // Weights that come in a request are packed for that call alone, so they are not charged to the
    // cache, where they would evict hosted weights.
    if (model != nullptr) job.unpacked_bytes = job.plan.prepared_bytes();
    // A module is cached only once it has given a valid plan.
    const size_t bytes = kModuleOverhead + std::get<2>(key).size() + job.unpacked_bytes;
    caches_.modules.Insert(key, job.module, bytes);
  }
  return absl::HashOf(key);
}

absl::StatusOr<size_t> Engine::PlanGraph(Job& job, const NamedSpecs& inputs) {
  const ModelVersion& model = *job.response.model;
  if (model.graph == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("model ", Quoted(model.name),
                     " has no graph, since it has no manifest with nodes; its modules serve as the "
                     "weights of ops"));
  }
  absl::StatusOr<Plan> plan = model.graph->MakePlan(inputs, job.request.outputs, limits_.op);
  if (!plan.ok()) return About(absl::StrCat("model ", Quoted(model.name)), plan.status());
  job.plan = *std::move(plan);
  return absl::HashOf(model.serial);
}

absl::Status Engine::Prepare(Job& job) {
  const Request& request = job.request;
  if (request.model || !request.op) {
    ABSL_ASSIGN_OR_RETURN(job.response.model,
                          repository_.Find(request.model.value_or(""), request.version));
  }
  NamedSpecs inputs;
  size_t received = 0;
  size_t fingerprint = 0;
  for (const Request::Input& input : request.inputs) {
    if (const absl::Status status = CheckInput(input, limits_); !status.ok()) {
      return About(absl::StrCat("tensor ", Quoted(input.name)), status);
    }
    inputs.Add(input.name, input.spec);
    received += input.data.size();
    fingerprint = absl::HashOf(fingerprint, input.spec);
  }
  ABSL_ASSIGN_OR_RETURN(const size_t work,
                        request.op ? PlanOp(job, inputs) : PlanGraph(job, inputs));

  const Plan::Footprint footprint = job.plan.Measure(threads_per_request_);
  if (footprint.outputs > limits_.output_bytes) {
    return Refusal("output_bytes",
                   absl::ResourceExhaustedError(
                       absl::StrCat("the outputs would take ", footprint.outputs,
                                    " bytes, but --max-output-bytes is ", limits_.output_bytes)));
  }
  job.fingerprint = absl::HashOf(fingerprint, work, job.unpacked_bytes);
  job.fit = FitOf(job, footprint, limits_);
  // The inputs exist twice while they are copied.
  const size_t needed = std::max(2 * received, footprint.peak + job.unpacked_bytes);
  return job.ticket.Reserve({QueueOf(job), received, job.fit ? job.fit->bytes : needed});
}

void Engine::Submit(Job& job, absl::AnyInvocable<void() &&> done) {
  job.done = std::move(done);
  job.response.status = Prepare(job);
  if (!job.response.status.ok()) return Finish(job);
  job.submitted = Clock::now();
  // On this thread the job gets one thread, whereas its recorded time may be that of several.
  if (run_times_.Latest(job.fingerprint).value_or(kCheap) * threads_per_request_ < kCheap &&
      scheduler_.TryRunHere([&] { Run(job, 1); })) {
    return Finish(job);
  }
  scheduler_.Submit(QueueOf(job), [this, &job] { RunWithOthersWaiting(job); }, &job);
}

void Engine::RunOnWorker(size_t queue, Response& response, absl::FunctionRef<void(Context&)> work) {
  const auto add = [](std::optional<std::chrono::nanoseconds>& total, Clock::time_point since) {
    total = total.value_or(std::chrono::nanoseconds()) + (Clock::now() - since);
  };
  std::packaged_task<void()> task([&, submitted = Clock::now()] {
    add(response.queue_time, submitted);
    const Clock::time_point started = Clock::now();
    Context context{caches_.buffers, caches_.primitives, threads_per_request_};
    work(context);
    add(response.compute_time, started);
  });
  std::future<void> done = task.get_future();
  scheduler_.Submit(queue, std::move(task));
  done.get();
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

void Engine::Run(Job& job, int threads) {
  Response& response = job.response;
  const Clock::time_point started = Clock::now();
  if (!Begin(job, started)) return;

  Context context{caches_.buffers, caches_.primitives, threads, std::move(response.warnings),
                  [&job] { return CheckWanted(job); }};
  absl::StatusOr<NamedTensors> outputs;
  try {
    outputs = job.plan.Run(TakeInputs(job.request, caches_.buffers), context);
  } catch (const std::bad_alloc&) {
    outputs = absl::ResourceExhaustedError("out of memory");
  }
  response.compute_time = Clock::now() - started;
  response.warnings = std::move(context.warnings);
  response.status = outputs.status();
  if (!outputs.ok()) return;
  response.outputs = *std::move(outputs);
  response.batch_size = 1;
  run_times_.Note(job.fingerprint, *response.compute_time);
  if (job.fit) NotePace(*response.model, *response.compute_time, job.fit->elements);
}

void Engine::RunWithOthersWaiting(Job& job) {
  if (job.fit) {
    BatchBuilder batch(job, limits_);
    std::vector<Job*> jobs =
        scheduler_.Withdraw(QueueOf(job), [&](const Job& other) { return batch.Add(other); });
    if (!jobs.empty()) {
      jobs.insert(jobs.begin(), &job);
      return RunTogether(std::move(jobs));
    }
  }
  Run(job, threads_per_request_);
  Finish(job);
}

void Engine::RunTogether(std::vector<Job*> jobs) {
  std::erase_if(jobs, [&, now = Clock::now()](Job* job) {
    if (Begin(*job, now)) return false;
    Finish(*job);
    return true;
  });
  switch (jobs.size() > 1 ? TryAsOne(jobs) : Outcome::kRunSingly) {
    case Outcome::kAnswered:
      for (Job* job : jobs) Finish(*job);
      return;
    case Outcome::kRunInHalves: {
      const auto middle = jobs.begin() + jobs.size() / 2;
      RunTogether({jobs.begin(), middle});
      RunTogether({middle, jobs.end()});
      return;
    }
    case Outcome::kRunByLength: {
      std::map<int64_t, std::vector<Job*>> by_length;
      for (Job* job : jobs) by_length[job->fit->length].push_back(job);
      for (auto& [length, alike] : by_length) RunTogether(std::move(alike));
      return;
    }
    case Outcome::kRunSingly:
      for (Job* job : jobs) {
        Run(*job, threads_per_request_);
        Finish(*job);
      }
  }
}

Engine::Outcome Engine::TryAsOne(std::span<Job* const> jobs) {
  const Clock::time_point started = Clock::now();
  const auto proceed = [jobs] {
    const bool wanted = std::ranges::any_of(jobs, [](Job* job) { return CheckWanted(*job).ok(); });
    return wanted ? absl::OkStatus() : absl::CancelledError("every caller left");
  };
  Context context{caches_.buffers, caches_.primitives, threads_per_request_, {}, proceed};
  absl::StatusOr<std::vector<NamedTensors>> answers;
  try {
    answers = RunAsOne(jobs, limits_.op, context);
  } catch (const std::bad_alloc&) {
    return Outcome::kRunInHalves;
  }
  // Every job may have caused the warning, so halving the batch may not help.
  if (!context.warnings.empty()) return Outcome::kRunSingly;
  // Halving finds a bad request in a few runs, and leaves most of the others in batches.
  if (!answers.ok()) return Outcome::kRunInHalves;
  const auto differs = [&](Job* job) { return job->fit->length != jobs.front()->fit->length; };
  if (context.padding_counts && std::ranges::any_of(jobs, differs)) return Outcome::kRunByLength;

  const auto time = Clock::now() - started;
  int64_t elements = 0;
  Response* first = nullptr;
  for (size_t i = 0; i < jobs.size(); ++i) {
    Response& response = jobs[i]->response;
    elements += jobs[i]->fit->elements;
    response.compute_time = time;
    response.status = CheckWanted(*jobs[i]);
    if (!response.status.ok()) continue;
    response.outputs = std::move((*answers)[i]);
    if (first == nullptr) first = &response;
    ++first->batch_size;
  }
  NotePace(*jobs.front()->response.model, time, elements);
  return Outcome::kAnswered;
}

}  // namespace kiln
