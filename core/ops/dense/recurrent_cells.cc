// Any recurrent layer. One linear layer gives every step's gates their share of x, and another
// gives each step's gates their share of the hidden state.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/recurrent_layer.h"
#include "core/ops/linear/layer.h"

namespace kiln::dense {
namespace {

// The gates whose share of the hidden state is known as a step begins. A GRU that resets first
// needs its reset gate for the other.
int EarlyGates(const RecurrentOptions& options) {
  return options.form.cell == Cell::kGru && !options.reset_after ? 2 : GateCount(options.form.cell);
}

struct CellLayers {
  LinearLayer input;
  LinearLayer early;
  std::optional<LinearLayer> late;
};

// One sequence's part in a step. Its gates lie end to end, each as wide as a state.
struct CellRow {
  // The share of x, which the step overwrites.
  float* gates;
  const float* from_hidden;
  float* hidden;
  // Or, for a GRU that resets first, the hidden state times the reset gate.
  float* cell;
};

class SteppedKernel final : public Kernel {
 public:
  SteppedKernel(const RecurrentOptions& options, int64_t units, std::vector<CellLayers> layers)
      : options_(options), units_(units), layers_(std::move(layers)) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    for (int direction = 0; direction < options_.form.directions; ++direction) {
      ABSL_RETURN_IF_ERROR(RunDirection(direction, inputs, outputs, context));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunDirection(int direction, const NamedTensors& inputs, NamedTensors& outputs,
                            Context& context) const {
    const CellLayers& layers = layers_[direction];
    const Shape& shape = inputs.at("x").shape();
    const int64_t batch = shape[options_.batch_first ? 0 : 1];
    const int64_t length = shape[options_.batch_first ? 1 : 0];
    const int64_t width = layers.input.outputs();
    Tensor gates = context.buffers.Allocate({DType::kFp32, {batch * length, width}});
    Tensor products = context.buffers.Allocate({DType::kFp32, {batch, width}});
    Tensor spare = context.buffers.Allocate({DType::kFp32, {batch, units_}});
    ABSL_RETURN_IF_ERROR(layers.input.Run(FloatsOf(inputs, "x"), batch * length, nullptr,
                                          MutableFloats(gates), context));
    const auto start_state = [&](std::string_view name) {
      const int64_t count = batch * units_;
      float* state = MutableFloats(outputs.at(name)) + direction * count;
      std::fill_n(state, count, 0.0F);
      if (inputs.contains(name))
        std::copy_n(FloatsOf(inputs, name) + direction * count, count, state);
      return state;
    };
    float* hidden = start_state("hidden");
    float* cell = options_.form.cell == Cell::kLstm ? start_state("cell") : MutableFloats(spare);
    float* y = MutableFloats(outputs.at("y")) + direction * units_;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = options_.reverse || direction == 1 ? length - 1 - step : step;
      const auto token = [&](int64_t i) {
        return options_.batch_first ? i * length + time : time * batch + i;
      };
      const auto row = [&](int64_t i, const LinearLayer& layer) {
        return CellRow{MutableFloats(gates) + token(i) * width,
                       MutableFloats(products) + i * layer.outputs(), hidden + i * units_,
                       cell + i * units_};
      };
      // A linear layer asks `context.proceed` each time it runs.
      ABSL_RETURN_IF_ERROR(
          layers.early.Run(hidden, batch, nullptr, MutableFloats(products), context));
      for (int64_t i = 0; i < batch; ++i) Step(row(i, layers.early));
      if (layers.late) {
        ABSL_RETURN_IF_ERROR(
            layers.late->Run(cell, batch, nullptr, MutableFloats(products), context));
        for (int64_t i = 0; i < batch; ++i) {
          const CellRow each = row(i, *layers.late);
          AddTo(each.gates + 2 * units_, each.from_hidden, units_);
          FinishGru(each);
        }
      }
      for (int64_t i = 0; i < batch; ++i) {
        std::copy_n(hidden + i * units_, units_, y + token(i) * options_.form.directions * units_);
      }
    }
    return absl::OkStatus();
  }

  static void AddTo(float* sums, const float* terms, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
  }

  void Clip(float* state) const {
    if (!options_.clip) return;
    const float limit = *options_.clip;
    for (int64_t i = 0; i < units_; ++i) state[i] = std::clamp(state[i], -limit, limit);
  }

  void Step(const CellRow& row) const {
    switch (options_.form.cell) {
      case Cell::kRnn:
        AddTo(row.gates, row.from_hidden, units_);
        Activate(options_.hidden_activation, row.gates, row.hidden, units_);
        return Clip(row.hidden);
      case Cell::kGru:
        return StepGru(row);
      case Cell::kLstm:
        return StepAnyLstm(row);
    }
  }

  void StepGru(const CellRow& row) const {
    AddTo(row.gates, row.from_hidden, 2 * units_);
    Activate(options_.gate_activation, row.gates, row.gates, 2 * units_);
    const float* reset = row.gates + units_;
    if (!options_.reset_after) {
#pragma omp simd
      for (int64_t i = 0; i < units_; ++i) row.cell[i] = reset[i] * row.hidden[i];
      return;
    }
    float* candidate = row.gates + 2 * units_;
    const float* product = row.from_hidden + 2 * units_;
#pragma omp simd
    for (int64_t i = 0; i < units_; ++i) candidate[i] += reset[i] * product[i];
    FinishGru(row);
  }

  void FinishGru(const CellRow& row) const {
    const float* update = row.gates;
    float* candidate = row.gates + 2 * units_;
    Activate(options_.hidden_activation, candidate, candidate, units_);
#pragma omp simd
    for (int64_t i = 0; i < units_; ++i) {
      row.hidden[i] = candidate[i] * (1 - update[i]) + update[i] * row.hidden[i];
    }
    Clip(row.hidden);
  }

  void StepAnyLstm(const CellRow& row) const {
    AddTo(row.gates, row.from_hidden, 4 * units_);
    const float* input = row.gates;
    const float* output = row.gates + 2 * units_;
    float* candidate = row.gates + 3 * units_;
    Activate(options_.gate_activation, row.gates, row.gates, 3 * units_);
    Activate(options_.cell_activation, candidate, candidate, units_);
    for (int64_t i = 0; i < units_; ++i) {
      const float forget = options_.form.input_forget ? 1 - input[i] : row.gates[units_ + i];
      row.cell[i] = forget * row.cell[i] + input[i] * candidate[i];
    }
    Clip(row.cell);
    Activate(options_.hidden_activation, row.cell, row.hidden, units_);
    for (int64_t i = 0; i < units_; ++i) row.hidden[i] *= output[i];
  }

  const RecurrentOptions options_;
  const int64_t units_;
  // By direction.
  const std::vector<CellLayers> layers_;
};

void ReserveStepped(const RecurrentOptions& options, RecurrentSizes sizes, int64_t batch,
                    int64_t tokens, Outline& outline) {
  const int gates = GateCount(options.form.cell);
  const int early = EarlyGates(options);
  for (int direction = 0; direction < options.form.directions; ++direction) {
    LinearLayer::Reserve(tokens, sizes.inputs, Times(sizes.units, gates), {}, outline);
    LinearLayer::Reserve(batch, sizes.units, Times(sizes.units, early), {}, outline);
    if (early < gates) LinearLayer::Reserve(batch, sizes.units, sizes.units, {}, outline);
  }
  outline.scratch_bytes += BoundedProduct({tokens, gates, sizes.units, 4}) +
                           BoundedProduct({batch, gates + 1, sizes.units, 4});
}

// The linear layer of some consecutive gates of one transform.
absl::StatusOr<LinearLayer> PackGates(const RecurrentForm& form, RecurrentSizes sizes,
                                      const NamedTensors& weights, int direction, bool of_hidden,
                                      Interval gates, Context& context) {
  const int64_t depth = of_hidden ? sizes.units : sizes.inputs;
  Tensor matrix = FloatZeros({gates.size() * sizes.units, depth});
  Tensor bias = FloatZeros({gates.size() * sizes.units});
  ForEachGateWeight(form, weights, [&](const GateWeight& weight) {
    if (weight.direction != direction || weight.of_hidden != of_hidden ||
        weight.gate < gates.begin || weight.gate >= gates.end) {
      return;
    }
    const int64_t count = weight.is_bias ? 1 : depth;
    float* to = MutableFloats(weight.is_bias ? bias : matrix) +
                (weight.gate - gates.begin) * sizes.units * count;
    for (int64_t unit = 0; unit < sizes.units; ++unit) {
      for (int64_t k = 0; k < count; ++k) *to++ = weight.at(unit, k);
    }
  });
  return LinearLayer::Pack(matrix, /*transposed=*/true, &bias, {}, context);
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareStepped(const RecurrentOptions& options,
                                                       RecurrentSizes sizes,
                                                       const NamedTensors& weights,
                                                       Context& context) {
  const int gates = GateCount(options.form.cell);
  const int first_late = EarlyGates(options);
  std::vector<CellLayers> layers;
  for (int direction = 0; direction < options.form.directions; ++direction) {
    const auto pack = [&](bool of_hidden, Interval range) {
      return PackGates(options.form, sizes, weights, direction, of_hidden, range, context);
    };
    ABSL_ASSIGN_OR_RETURN(LinearLayer input, pack(false, Interval{0, gates}));
    ABSL_ASSIGN_OR_RETURN(LinearLayer early, pack(true, Interval{0, first_late}));
    layers.push_back({std::move(input), std::move(early), std::nullopt});
    if (first_late == gates) continue;
    ABSL_ASSIGN_OR_RETURN(layers.back().late, pack(true, Interval{first_late, gates}));
  }
  return std::make_unique<SteppedKernel>(options, sizes.units, std::move(layers));
}

}  // namespace

const RecurrentMethod kSteppedCells = {ReserveStepped, PrepareStepped};

}  // namespace kiln::dense
