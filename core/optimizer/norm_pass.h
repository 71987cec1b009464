// A norm's forward and backward passes, from its input to the gradients of its weights.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "core/ops/module.h"
#include "core/optimizer/budget.h"
#include "kiln/v1/training.pb.h"

namespace kiln::train {

// Not thread-safe. It changes none of its weights.
class NormPass {
 public:
  struct Result {
    std::optional<double> loss;
    Tensor diff_x;
    // Both are FP32, and named by the op's ports. `statistics` holds the new running statistics.
    NamedTensors gradients;
    NamedTensors statistics;
  };

  // Fails unless `op` is a norm that leaves its prop_kind to the step.
  static absl::Status Check(const v1::Op& op);

  // The op has passed Check(), and `weights` are named by its ports. Running statistics are FP32.
  static absl::StatusOr<NormPass> Create(const v1::StepRequest::Norm& step, NamedTensors weights,
                                         const TensorSpec& x, const Budget& budget);

  // The most that Run() allocates.
  size_t bytes() const { return bytes_; }

  // `objective` is the step's diff_y or target. Fails if any result other than `gradients` is not
  // finite.
  absl::StatusOr<Result> Run(const Tensor& x, const Tensor& objective, Context& context) const;

 private:
  struct Direction {
    absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs, Context& context) const;

    std::unique_ptr<Module> module;
    Outline outline;
  };

  absl::StatusOr<Direction> Prepare(v1::Op op, v1::PropKind kind, const NamedSpecs& inputs,
                                    const Budget& budget);
  absl::Status MoveStatistics(const NamedTensors& batch, Result& result) const;

  NamedTensors weights_;
  bool has_target_ = false;
  // Set if the step updates the running statistics.
  std::optional<double> momentum_;
  // Without a module if only the backward pass is needed.
  Direction forward_;
  Direction backward_;
  size_t bytes_ = 0;
};

}  // namespace kiln::train
