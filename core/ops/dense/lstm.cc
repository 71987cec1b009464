// `lstm` and `bi_lstm`. One linear layer gives every step's gates their share of x; then each step
// adds the hidden state's share. oneDNN's own LSTM would be compiled for each length and batch.

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dense/linear_layer.h"
#include "core/ops/dense/lstm_weights.h"
#include "core/ops/parallel.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

// The most sequences that step together.
constexpr int64_t kLstmRows = 48;

struct LstmOptions {
  LstmForm form;
  bool batch_first;
  bool reverse;
};

template <typename Message>
LstmOptions LstmOptionsOf(const Message& options, int directions, bool reverse) {
  return {{directions, !options.has_bias() || options.bias(), options.layout() == v1::PYTORCH},
          !options.has_batch_first() || options.batch_first(),
          reverse};
}

LstmOptions ReadLstm(const v1::Op& op) { return LstmOptionsOf(op.lstm(), 1, op.lstm().reverse()); }
LstmOptions ReadBiLstm(const v1::Op& op) { return LstmOptionsOf(op.bi_lstm(), 2, false); }

class LstmKernel : public Fp32Kernel {
 public:
  LstmKernel(const LstmOptions& options, LinearLayer input, Tensor hidden)
      : options_(options),
        input_(std::move(input)),
        hidden_(std::move(hidden)),
        panels_(hidden_.shape()[1]),
        units_(hidden_.shape()[2]) {}

 private:
  // Some sequences of the batch, in one direction.
  struct Share {
    int64_t direction;
    int64_t first;
    int64_t count;
  };

  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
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

  const LstmOptions options_;
  const LinearLayer input_;
  const Tensor hidden_;
  const int64_t panels_;
  const int64_t units_;
};

template <auto kRead>
Ports LstmPorts(const v1::Op& op) {
  Ports ports = {
      {.name = "x"}, {.name = "cell", .optional = true}, {.name = "hidden", .optional = true}};
  AddLstmPorts(kRead(op).form, ports);
  return ports;
}

template <auto kRead>
absl::StatusOr<Outline> InferLstm(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const LstmOptions options = kRead(op);
  const int directions = options.form.directions;
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(
      CheckData("x", x, x.rank() == 3,
                options.batch_first ? "[batch, length, d_input]" : "[length, batch, d_input]"));
  ABSL_ASSIGN_OR_RETURN(const LstmSizes sizes, CheckLstmWeights(options.form, tensors));
  if (!SizesMatch(x.shape[2], sizes.inputs)) {
    return Invalid("the last axis of x ", FormatShape(x.shape), " has ", x.shape[2],
                   " elements, but the weights take ", sizes.inputs);
  }
  const int64_t batch = x.shape[options.batch_first ? 0 : 1];
  TensorSpec state = {x.dtype, {batch, sizes.units}};
  if (directions == 2) state.shape.insert(state.shape.begin(), 2);
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "cell", state));
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "hidden", state));

  const TensorSpec y = {x.dtype, {x.shape[0], x.shape[1], Times(sizes.units, directions)}};
  Outline outline = {.outputs = {{"y", y}, {"cell", state}, {"hidden", state}}};
  const int64_t tokens = LeadingElements(x, 1);
  const int64_t panels = DivideUp(sizes.units, kVector);
  const int64_t columns = BoundedProduct({directions, panels, kPanel});
  LinearLayer::Reserve(tokens, sizes.inputs, columns, {}, outline);
  outline.scratch_bytes += BoundedProduct({tokens, columns, 4});
  outline.scratch_bytes_per_thread += BoundedProduct({3, kLstmRows, panels, kVector, 4});
  outline.prepared_bytes += BoundedProduct({columns, sizes.units, 4});
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

template <auto kRead>
absl::StatusOr<std::unique_ptr<Kernel>> PrepareLstm(const v1::Op& op, const NamedTensors& weights,
                                                    Context& context) {
  const LstmOptions options = kRead(op);
  LstmWeights arranged = ArrangeLstmWeights(options.form, weights);
  ABSL_ASSIGN_OR_RETURN(LinearLayer input, LinearLayer::Pack(arranged.input, /*transposed=*/true,
                                                             &arranged.bias, {}, context));
  return std::make_unique<LstmKernel>(options, std::move(input), std::move(arranged.hidden));
}

template <typename Message>
void WriteLstmOptions(const LstmOptions& options, Message& message) {
  message.set_bias(options.form.bias);
  message.set_batch_first(options.batch_first);
  if constexpr (requires { message.reverse(); }) message.set_reverse(options.reverse);
}

void FillLstmDefaults(v1::Op& op) { WriteLstmOptions(ReadLstm(op), *op.mutable_lstm()); }
void FillBiLstmDefaults(v1::Op& op) { WriteLstmOptions(ReadBiLstm(op), *op.mutable_bi_lstm()); }

// Only the batch is followed. The outputs after the first are states.
template <auto kRead>
std::optional<int> FollowSequences(const OpNode& node, std::string_view port, int axis,
                                   size_t output) {
  const LstmOptions options = kRead(node.op);
  const auto batch_axis = [&](bool of_state) {
    return (of_state ? options.form.directions == 2 : !options.batch_first) ? 1 : 0;
  };
  const bool state = port == "cell" || port == "hidden";
  return AxisIf((state || port == "x") && axis == batch_axis(state), batch_axis(output > 0));
}

std::optional<int64_t> SequenceSize(const OpNode& node, size_t output, int axis) {
  return output == 0 && axis < 2 ? std::optional(node.x()[axis]) : std::nullopt;
}

template <auto kRead>
constexpr OpDefinition Recurrent(decltype(OpDefinition::fill_defaults) fill_defaults) {
  return {.ports = LstmPorts<kRead>,
          .infer = InferLstm<kRead>,
          .prepare = PrepareLstm<kRead>,
          .fill_defaults = fill_defaults,
          .axes = {.follow = FollowSequences<kRead>, .size = SequenceSize}};
}

const RegisteredOp kLstm(v1::Op::kLstm, Recurrent<ReadLstm>(FillLstmDefaults));
const RegisteredOp kBiLstm(v1::Op::kBiLstm, Recurrent<ReadBiLstm>(FillBiLstmDefaults));

}  // namespace
}  // namespace kiln::dense
