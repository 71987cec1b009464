// One step of AdaGrad over several parameters: in place, in one pass, and all or nothing.
//
// Writing to second buffers, swapped in on success, would double a run's memory and take 50%
// longer. Instead nothing is written until the step is known to succeed. The largest magnitudes of
// the gradient, the weight and the sum nearly always prove that. Otherwise the step is first
// computed without storing its results.

#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/optimizer/arithmetic.h"
#include "core/optimizer/budget.h"
#include "core/optimizer/parameters.h"
#include "core/optimizer/received.h"
#include "kiln/v1/training.pb.h"

namespace kiln::train {

struct Gradient {
  // A tuned parameter, of the gradient's shape.
  Parameter* parameter;
  // `received.squares` must be set if the config clips by norm.
  Received received;
};

// `config` is complete, and no parameter comes twice. INVALID_ARGUMENT, with nothing changed, if a
// gradient is not finite or a weight or a sum would not be.
absl::Status Descend(const v1::AdaGradConfig& config, double learning_rate,
                     std::span<const Gradient> gradients, const Budget& budget);

}  // namespace kiln::train
