// The weights of one recurrent layer, under Burn's names or PyTorch's.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/ops/op.h"

namespace kiln::dense {

// Gates are numbered in the order of Burn's fields: an LSTM's input, forget, output and cell gates,
// and a GRU's update, reset and new gates.
enum class Cell : uint8_t { kRnn, kGru, kLstm };

inline int GateCount(Cell cell) { return cell == Cell::kRnn ? 1 : cell == Cell::kGru ? 3 : 4; }

struct RecurrentForm {
  Cell cell;
  int directions;
  bool bias;
  // Whether matrices are [out, in], and may have PyTorch's names.
  bool pytorch;
  // Whether an LSTM's forget gate is 1 minus its input gate, and so needs no weights.
  bool input_forget = false;
};

struct RecurrentSizes {
  int64_t inputs;
  int64_t units;
};

void AddRecurrentPorts(const RecurrentForm& form, Ports& ports);

// Either size may be unknown, but is not 0.
absl::StatusOr<RecurrentSizes> CheckRecurrentWeights(const RecurrentForm& form,
                                                     const NamedSpecs& tensors);

// One gate's matrix or bias, of its input transform or its hidden transform.
struct GateWeight {
  // The factor of the transform's input `k` in the gate's `unit`. For a bias, `k` is 0.
  float at(int64_t unit, int64_t k) const { return values[unit * unit_step + k * depth_step]; }

  int direction;
  int gate;
  bool of_hidden;
  bool is_bias;
  const float* values;
  int64_t unit_step;
  int64_t depth_step;
};

// For weights that CheckRecurrentWeights() has accepted.
void ForEachGateWeight(const RecurrentForm& form, const NamedTensors& weights,
                       absl::FunctionRef<void(const GateWeight&)> visit);

Tensor FloatZeros(Shape shape);

}  // namespace kiln::dense
