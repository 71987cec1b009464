// A request and its response, whichever service they came through.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "core/model/plan.h"
#include "core/runtime/admission.h"
#include "core/runtime/served.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// Nothing in it has been checked.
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
  // All, if none is named.
  std::vector<std::string> outputs;
};

struct Response {
  absl::Status status;
  // The model that was found for the request, if any.
  ModelHandle model;
  NamedTensors outputs;
  std::vector<Warning> warnings;
  // Set if the request reached a worker, and if it then ran.
  std::optional<std::chrono::nanoseconds> queue_time;
  std::optional<std::chrono::nanoseconds> compute_time;
};

// Its owner keeps it from Engine::Submit() until the response has left the process, since the
// ticket stands for the response's memory too.
struct Job {
  Admission::Ticket ticket;
  absl::Time deadline = absl::InfiniteFuture();
  // Any thread may set it once the caller has gone. It must outlive the job.
  const std::atomic<bool>* cancelled = nullptr;
  Request request;
  Response response;

  // The engine's.
  std::shared_ptr<const Module> module;
  Plan plan;
  // What packing the module will take, if this job is the first to run it.
  size_t unpacked_bytes = 0;
};

}  // namespace kiln
