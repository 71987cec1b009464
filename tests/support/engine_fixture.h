// An engine over a repository, whose one worker a test can hold.

#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <latch>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "core/engine/engine.h"
#include "tests/support/hosting.h"

namespace kiln::test {

inline Request::Input Sent(std::string name, const Tensor& tensor) {
  const std::string_view data(reinterpret_cast<const char*>(tensor.bytes().data()),
                              tensor.bytes().size());
  return {std::move(name), tensor.spec(), absl::Cord(data)};
}

// Rows of -1, 1, -1, 1, ..., which normalizing leaves as they are.
inline Tensor Rows(int64_t rows, int64_t width = 2, double shift = 0) {
  std::vector<double> values(rows * width);
  for (size_t i = 0; i < values.size(); ++i) values[i] = shift + (i % 2 == 0 ? -1 : 1);
  return MakeTensor(DType::kFp32, {rows, width}, values);
}

inline Request InferOn(std::string model, const Tensor& x = Rows(1)) {
  return {.model = std::move(model), .inputs = {Sent("x", x)}};
}

inline Request ExecuteOn(std::optional<std::string> model, const Tensor& x = Rows(1)) {
  return {.op = ParseOp("layer_norm { epsilon: 0 }"),
          .model = std::move(model),
          .path = "norm",
          .inputs = {Sent("x", x)}};
}

class EngineTest : public Hosting {
 protected:
  EngineTest() {
    PutModel("graph/1", 10);
    Put("modules/1/w.safetensors", NormFile(20));
  }

  void Serve(int workers = 1) {
    Start();
    engine.emplace(repository, caches, limits, Threads{workers, 1});
  }

  void Submit(Job& job, absl::AnyInvocable<void() &&> done) {
    job.ticket = Must(engine->admission().Admit(0));
    engine->Submit(job, std::move(done));
  }

  absl::StatusOr<Tensor> Call(Request request) {
    Job job{.request = std::move(request)};
    absl::Notification done;
    Submit(job, [&] { done.Notify(); });
    done.WaitForNotification();
    if (!job.response.status.ok()) return job.response.status;
    return job.response.outputs[0].value;
  }

  // Keeps the one worker busy while `jobs` are submitted and `meanwhile` runs. Returns their
  // positions in the order in which they were answered.
  std::string Queue(std::deque<Job>& jobs, const std::function<void()>& meanwhile = [] {}) {
    std::string order;
    std::latch holding(1);
    std::latch submitted(1);
    absl::Notification finished;
    // No job like it has run, so it goes to the worker.
    Job blocker{.request = {.op = ParseOp("rms_norm {}"), .inputs = {Sent("x", Rows(1))}}};
    Submit(blocker, [&] {
      holding.count_down();
      submitted.wait();
    });
    holding.wait();
    for (size_t i = 0; i < jobs.size(); ++i) {
      Submit(jobs[i], [&, i] {
        absl::StrAppend(&order, i);
        if (order.size() == jobs.size()) finished.Notify();
      });
    }
    meanwhile();
    submitted.count_down();
    finished.WaitForNotification();
    return order;
  }

  static testing::AssertionResult Answers(const absl::StatusOr<Tensor>& y, const Tensor& expected) {
    if (!y.ok()) return testing::AssertionFailure() << y.status();
    return IsClose(*y, Doubles(expected), 1e-6);
  }

  std::optional<Engine> engine;
};

}  // namespace kiln::test
