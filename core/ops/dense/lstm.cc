// An LSTM with the usual formula. One linear layer gives every step's gates their share of x; then
// each step adds the hidden state's share and applies the gates, in one loop.

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dense/recurrent_layer.h"
#include "core/ops/linear/layer.h"
#include "core/ops/parallel.h"

namespace kiln::dense {
namespace {

// The most sequences that step together.
constexpr int64_t kLstmRows = 48;

class LstmKernel final : public Kernel {
 public:
  LstmKernel(const RecurrentOptions& options, LinearLayer input, Tensor hidden)
      : options_(options),
        input_(std::move(input)),
        hidden_(std::move(hidden)),
        panels_(hidden_.shape()[1]),
        units_(hidden_.shape()[2]) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Shape& shape = inputs.at("x").shape();
    const int64_t batch = shape[options_.batch_first ? 0 : 1];
    const int64_t tokens = shape[0] * shape[1];
    Tensor gates = context.buffers.Allocate({DType::kFp32, {tokens, input_.outputs()}});
    ABSL_RETURN_IF_ERROR(
        input_.Run(FloatsOf(inputs, "x"), tokens, nullptr, MutableFloats(gates), context));
    const int threads = ThreadsFor(4.0 * tokens * hidden_.elements(), context.threads);
    ParallelFor(threads, options_.form.directions * batch, [&](int64_t begin, int64_t end) {
      Pacer pacer(context);
      while (begin < end) {
        const int64_t first = begin % batch;
        const Share share = {begin / batch, first,
                             std::min({kLstmRows, end - begin, batch - first})};
        if (!Recur(share, MutableFloats(gates), inputs, outputs, context, pacer)) return;
        begin += share.count;
      }
    });
    return context.proceed();
  }

 private:
  // Some sequences of the batch, in one direction.
  struct Share {
    int64_t direction;
    int64_t first;
    int64_t count;
  };

  // False if it gave up.
  bool Recur(const Share& share, float* gates, const NamedTensors& inputs, NamedTensors& outputs,
             Context& context, Pacer& pacer) const {
    const Shape& shape = inputs.at("x").shape();
    const bool batch_first = options_.batch_first;
    const int64_t batch = shape[batch_first ? 0 : 1];
    const int64_t length = shape[batch_first ? 1 : 0];
    // How many tokens apart two sequences lie, and two steps.
    const int64_t sequence_stride = batch_first ? length : 1;
    const int64_t step_stride = batch_first ? 1 : batch;
    const int64_t pitch = panels_ * kVector;
    const auto copy_rows = [&](const float* from, int64_t from_pitch, float* to, int64_t to_pitch) {
      for (int64_t row = 0; row < share.count; ++row) {
        std::copy_n(from + row * from_pitch, units_, to + row * to_pitch);
      }
    };

    Tensor states = context.buffers.Allocate({DType::kFp32, {3, share.count, pitch}});
    std::ranges::fill(states.mutable_values<float>(), 0.0F);
    float* cell = MutableFloats(states);
    float* hidden = cell + share.count * pitch;
    float* next_hidden = hidden + share.count * pitch;
    const int64_t state = (share.direction * batch + share.first) * units_;
    for (const auto& [name, to] : {std::pair{"cell", cell}, {"hidden", hidden}}) {
      if (inputs.contains(name)) copy_rows(FloatsOf(inputs, name) + state, units_, to, pitch);
    }

    const int64_t weights = panels_ * units_ * kPanel;
    const int64_t y_pitch = options_.form.directions * units_;
    float* y = MutableFloats(outputs.at("y"));
    for (int64_t step = 0; step < length; ++step) {
      if (!pacer.Allows((share.count + 4) * weights)) return false;
      const int64_t time = options_.reverse || share.direction == 1 ? length - 1 - step : step;
      const int64_t token = share.first * sequence_stride + time * step_stride;
      StepLstm({.rows = share.count,
                .units = units_,
                .weights = hidden_.values<float>().data() + share.direction * weights,
                .gates = gates + token * input_.outputs() + share.direction * panels_ * kPanel,
                .gates_pitch = sequence_stride * input_.outputs(),
                .hidden = hidden,
                .next_hidden = next_hidden,
                .cell = cell,
                .last_panel_first = step % 2 == 1});
      std::swap(hidden, next_hidden);
      copy_rows(hidden, pitch, y + token * y_pitch + share.direction * units_,
                sequence_stride * y_pitch);
    }
    copy_rows(cell, pitch, MutableFloats(outputs.at("cell")) + state, units_);
    copy_rows(hidden, pitch, MutableFloats(outputs.at("hidden")) + state, units_);
    return true;
  }

  const RecurrentOptions options_;
  const LinearLayer input_;
  const Tensor hidden_;
  const int64_t panels_;
  const int64_t units_;
};

void ReserveLstm(const RecurrentOptions& options, RecurrentSizes sizes, int64_t /*batch*/,
                 int64_t tokens, Outline& outline) {
  const int64_t panels = DivideUp(sizes.units, kVector);
  const int64_t columns = BoundedProduct({options.form.directions, panels, kPanel});
  LinearLayer::Reserve(tokens, sizes.inputs, columns, {}, outline);
  outline.scratch_bytes += BoundedProduct({tokens, columns, 4});
  outline.scratch_bytes_per_thread += BoundedProduct({3, kLstmRows, panels, kVector, 4});
  outline.prepared_bytes += BoundedProduct({columns, sizes.units, 4});
}

// The gates lie in panels as LstmStep has them, and the directions one after the other.
absl::StatusOr<std::unique_ptr<Kernel>> PrepareLstm(const RecurrentOptions& options,
                                                    RecurrentSizes sizes,
                                                    const NamedTensors& weights, Context& context) {
  const int64_t panels = DivideUp(sizes.units, kVector);
  const int64_t columns = options.form.directions * panels * kPanel;
  Tensor input = FloatZeros({columns, sizes.inputs});
  // The sum of both transforms'.
  Tensor bias = FloatZeros({columns});
  Tensor hidden = FloatZeros({options.form.directions, panels, sizes.units, kPanel});
  ForEachGateWeight(options.form, weights, [&](const GateWeight& weight) {
    const int64_t depth = weight.of_hidden ? sizes.units : sizes.inputs;
    float* to = MutableFloats(weight.of_hidden ? hidden : input);
    for (int64_t unit = 0; unit < sizes.units; ++unit) {
      const int64_t panel = weight.direction * panels + unit / kVector;
      const int64_t column = weight.gate * kVector + unit % kVector;
      if (weight.is_bias) {
        MutableFloats(bias)[panel * kPanel + column] += weight.at(unit, 0);
        continue;
      }
      for (int64_t k = 0; k < depth; ++k) {
        to[panel * kPanel * depth + (weight.of_hidden ? k * kPanel + column : column * depth + k)] =
            weight.at(unit, k);
      }
    }
  });
  ABSL_ASSIGN_OR_RETURN(LinearLayer layer,
                        LinearLayer::Pack(input, /*transposed=*/true, &bias, {}, context));
  return std::make_unique<LstmKernel>(options, std::move(layer), std::move(hidden));
}

}  // namespace

const RecurrentMethod kFusedLstm = {ReserveLstm, PrepareLstm};

}  // namespace kiln::dense
