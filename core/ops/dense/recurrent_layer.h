// One layer of a recurrent op, and the two ways of running it. oneDNN's own recurrent primitives
// would be compiled for each length and batch.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "core/ops/dense/recurrent_weights.h"
#include "core/ops/simd/activation.h"

namespace kiln::dense {

struct RecurrentOptions {
  RecurrentForm form;
  bool batch_first = true;
  bool reverse = false;
  // The limit of an LSTM's cell state, or else of the hidden state.
  std::optional<float> clip = std::nullopt;
  Activation gate_activation = {Activation::kSigmoid};
  Activation cell_activation = {Activation::kTanh};
  Activation hidden_activation = {Activation::kTanh};
  bool reset_after = true;
  std::optional<int64_t> num_layers = std::nullopt;
};

// Its kernel reads x and, if given, the states `hidden` and an LSTM's `cell`. It writes y and those
// states. All are FP32, and a state is [directions, batch, units] in any shape.
struct RecurrentMethod {
  // Adds what the kernel holds and uses to `outline`. Sizes may be unknown.
  void (*reserve)(const RecurrentOptions& options, RecurrentSizes sizes, int64_t batch,
                  int64_t tokens, Outline& outline);
  absl::StatusOr<std::unique_ptr<Kernel>> (*prepare)(const RecurrentOptions& options,
                                                     RecurrentSizes sizes,
                                                     const NamedTensors& weights, Context& context);
};

// For any layer.
extern const RecurrentMethod kSteppedCells;

// For an LSTM with the usual formula.
extern const RecurrentMethod kFusedLstm;

}  // namespace kiln::dense
