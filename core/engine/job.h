// A request and its response, whichever service they came through.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "core/engine/admission.h"
#include "core/plan/plan.h"
#include "core/repository/model_version.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

class Task;

// A request as it arrived, not yet validated.
struct Request {
  struct Input {
    std::string name;
    TensorSpec spec;
    absl::Cord data;
  };

  std::string id;
  // With an op, `model` and `path` locate its hosted weights, if it has any. Without one, the
  // model's graph runs.
  std::optional<v1::Op> op;
  std::optional<std::string> model;
  std::optional<int64_t> version;
  std::string path;
  std::vector<Input> inputs;
  // If none is named, all that the op or the signature has.
  std::vector<std::string> outputs;
};

struct Response {
  struct Counts {
    int64_t texts = 0;
    int64_t tokens = 0;
    int64_t truncated = 0;
    int64_t images = 0;
  };

  absl::Status status;
  // The model that was found for the request, if any.
  ModelHandle model;
  NamedTensors outputs;
  // A task gives these two in place of `outputs`.
  absl::Cord encoded;
  Counts counts;
  std::vector<Warning> warnings;
  // The first is set if the request reached a worker, and the second if it then ran.
  std::optional<std::chrono::nanoseconds> queue_time;
  std::optional<std::chrono::nanoseconds> compute_time;
  // How many requests the batch answered. Set in the batch's first successful response, and 0 in
  // the rest.
  int batch_size = 0;
};

// A job's owner keeps it alive from Engine::Submit() until the response has left the process, since
// the ticket also accounts for the response's memory.
struct Job {
  // What decides which other requests it can run with.
  struct Fit {
    // The sizes of the batch axis, of the axis that may be padded, and of all the others.
    int64_t rows = 0;
    int64_t length = 1;
    Shape other_sizes;
    // Whether padding would leave its answer as it is.
    bool extensible = true;
    // The memory that it reserves.
    size_t bytes = 0;
  };

  Admission::Ticket ticket;
  absl::Time deadline = absl::InfiniteFuture();
  // Any thread may set it once the caller has gone. It must outlive the job.
  const std::atomic<bool>* cancelled = nullptr;
  // If set, it is called before the job holds up the submitting thread for long enough that another
  // thread should take over that one's other work.
  void (*before_long_run)() = nullptr;
  Request request;
  Response response;
  // Set if the request has texts or images. The engine only passes it on.
  Task* task = nullptr;

  // Only the engine sets the fields below.
  // The signature of the response's model that it runs, if any.
  const CompiledGraph* graph = nullptr;
  std::shared_ptr<const Module> module;
  std::shared_ptr<const Plan> plan;
  // The memory that packing the module's weights will take, if this job is the first to run it.
  size_t unpacked_bytes = 0;
  // The number of input elements, or of tokens, as a measure of the job's work.
  int64_t elements = 0;
  // The memory that running it takes, besides its request.
  size_t run_bytes = 0;
  // More than 1 if its rows run a few at a time.
  int64_t slices = 1;
  // None if it runs alone.
  std::optional<Fit> fit;
  // A hash of everything that decides how long it takes.
  size_t fingerprint = 0;
  std::chrono::steady_clock::time_point submitted;
  absl::AnyInvocable<void() &&> done;
};

// Fails once nobody wants the job's answer.
absl::Status CheckWanted(const Job& job);

// The job's input of this name, which must exist. Making the job's plan has checked that.
const Request::Input& InputOf(const Job& job, std::string_view name);

size_t InputBytes(const Job& job);

// Each model has a queue, and so has each kind of op whose weights come in the request. An op's
// queue is keyed by its number, since a model may have an op's name.
size_t QueueOf(const Job& job);

// The time for which a job was paused counts as time in the queue.
void NoteTimes(Job& job, std::chrono::nanoseconds compute_time);

// Completes the response, and frees the memory that the job no longer needs.
void Conclude(Job& job);

// Conclude(), and then the job's `done`. The job may be gone afterwards.
void Finish(Job& job);

}  // namespace kiln
