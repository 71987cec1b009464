// lstm, gru and rnn, and their forms with two directions. With PyTorch's names, each may have
// several layers, of which every one reads the y of the one before.

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "core/ops/array/activations.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/recurrent_layer.h"
#include "core/ops/registry.h"
#include "core/ops/size_expression.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

constexpr int kMostLayers = 16;

template <typename Message, Cell kCell, int kDirections>
RecurrentOptions ReadRecurrent(const v1::Op& op) {
  const auto& given = AttributesAs<Message>(op);
  RecurrentOptions options = {.form = {kCell, kDirections, !given.has_bias() || given.bias(),
                                       given.layout() == v1::PYTORCH},
                              .batch_first = !given.has_batch_first() || given.batch_first()};
  if (given.has_num_layers()) options.num_layers = given.num_layers();
  if (given.has_clip()) options.clip = given.clip();
  if (given.has_hidden_activation()) {
    options.hidden_activation = LoopActivation(given.hidden_activation());
  }
  if constexpr (requires { given.reverse(); }) options.reverse = given.reverse();
  if constexpr (kCell != Cell::kRnn) {
    if (given.has_gate_activation())
      options.gate_activation = LoopActivation(given.gate_activation());
  }
  if constexpr (kCell == Cell::kGru) {
    options.reset_after = !given.has_reset_after() || given.reset_after();
  }
  if constexpr (kCell == Cell::kLstm) {
    options.form.input_forget = given.input_forget();
    if (given.has_cell_activation())
      options.cell_activation = LoopActivation(given.cell_activation());
  }
  return options;
}

const RecurrentMethod& MethodFor(const RecurrentOptions& options) {
  const bool usual = options.form.cell == Cell::kLstm && !options.form.input_forget &&
                     !options.clip && options.gate_activation.kind == Activation::kSigmoid &&
                     options.cell_activation.kind == Activation::kTanh &&
                     options.hidden_activation.kind == Activation::kTanh;
  return usual ? kFusedLstm : kSteppedCells;
}

// One of PyTorch's tensors of a layer after the first.
struct LaterTensor {
  std::string name;
  // The first layer's name for it.
  std::string as_first;
  int layer;
};

const std::vector<LaterTensor>& LaterTensors() {
  static const absl::NoDestructor<std::vector<LaterTensor>> tensors([] {
    std::vector<LaterTensor> all;
    for (int layer = 1; layer < kMostLayers; ++layer) {
      for (const char* suffix : {"", "_reverse"}) {
        for (const char* stem : {"weight_ih_l", "bias_ih_l", "weight_hh_l", "bias_hh_l"}) {
          all.push_back({absl::StrCat(stem, layer, suffix), absl::StrCat(stem, 0, suffix), layer});
        }
      }
    }
    return all;
  }());
  return *tensors;
}

bool IsRecurrentData(std::string_view port) {
  return port == "x" || port == "cell" || port == "hidden";
}

// The weights of each layer, under the first layer's names.
template <typename T>
std::vector<Named<T>> SplitLayers(const Named<T>& tensors) {
  std::vector<Named<T>> layers(1);
  for (const auto& [name, tensor] : tensors) {
    if (IsRecurrentData(name)) continue;
    const auto later = name.find("h_l") == std::string_view::npos
                           ? LaterTensors().end()
                           : std::ranges::find(LaterTensors(), name, &LaterTensor::name);
    if (later == LaterTensors().end()) {
      layers[0].Add(name, tensor);
    } else {
      layers.resize(std::max<size_t>(layers.size(), later->layer + 1));
      layers[later->layer].Add(later->as_first, tensor);
    }
  }
  return layers;
}

class RecurrentKernel final : public Fp32Kernel {
 public:
  explicit RecurrentKernel(std::vector<std::unique_ptr<Kernel>> layers)
      : layers_(std::move(layers)) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    Tensor x = inputs.at("x");
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      const Tensor& last = outputs.at("y");
      const Tensor y = layer + 1 == layers_.size() ? last : context.buffers.Allocate(last.spec());
      NamedTensors reads = {{"x", std::exchange(x, y)}};
      NamedTensors writes = {{"y", y}};
      for (const std::string_view state : {"cell", "hidden"}) {
        if (inputs.contains(state)) reads.Add(state, ShareOf(inputs.at(state), layer));
        if (outputs.contains(state)) writes.Add(state, ShareOf(outputs.at(state), layer));
      }
      ABSL_RETURN_IF_ERROR(layers_[layer]->Run(reads, writes, context));
    }
    return absl::OkStatus();
  }

  // A view of one layer's states.
  Tensor ShareOf(const Tensor& states, size_t layer) const {
    const TensorSpec spec = {DType::kFp32, {states.elements() / std::ssize(layers_)}};
    return {spec, Buffer(states.buffer(), states.buffer().get() + layer * spec.bytes())};
  }

  const std::vector<std::unique_ptr<Kernel>> layers_;
};

Ports RecurrentPorts(const RecurrentForm& form) {
  Ports ports = {{.name = "x"}};
  if (form.cell == Cell::kLstm) ports.push_back({.name = "cell", .optional = true});
  ports.push_back({.name = "hidden", .optional = true});
  AddRecurrentPorts(form, ports);
  for (const LaterTensor& tensor : LaterTensors()) {
    if (!form.pytorch || (!form.bias && tensor.name.starts_with("bias")) ||
        (form.directions == 1 && tensor.name.ends_with("_reverse"))) {
      continue;
    }
    ports.push_back({.name = tensor.name, .optional = true, .weight = true, .by_position = false});
  }
  return ports;
}

absl::Status CheckRecurrentOptions(const RecurrentOptions& options, int64_t layers) {
  if (options.reverse && options.form.directions == 2) {
    return Invalid("reverse is only for an op with one direction");
  }
  if (options.num_layers.value_or(layers) != layers) {
    return Invalid("num_layers is ", *options.num_layers, ", but the weights have ", layers);
  }
  if (options.clip && (std::isnan(*options.clip) || *options.clip < 0)) {
    return Invalid("clip is ", *options.clip, ", but must be at least 0");
  }
  for (const Activation& activation :
       {options.gate_activation, options.cell_activation, options.hidden_activation}) {
    if (std::isfinite(activation.slope)) continue;
    return Invalid("negative_slope is ", activation.slope, ", but must be finite");
  }
  return absl::OkStatus();
}

// Checks a layer after the first, which must have the sizes `wanted`.
absl::Status CheckLaterLayer(const RecurrentForm& form, const NamedSpecs& weights, size_t layer,
                             RecurrentSizes wanted) {
  const auto check = [&]() -> absl::Status {
    if (!weights.contains("weight_ih_l0")) return Invalid("weight_ih_l0 is missing");
    ABSL_RETURN_IF_ERROR(CheckWeight(weights, "weight_ih_l0",
                                     {Times(wanted.units, GateCount(form.cell)), wanted.inputs}));
    return CheckRecurrentWeights(form, weights).status();
  };
  const absl::Status status = check();
  if (status.ok()) return absl::OkStatus();
  return Invalid(absl::StrReplaceAll(status.message(), {{"_l0", absl::StrCat("_l", layer)}}));
}

absl::StatusOr<Outline> InferRecurrent(const RecurrentOptions& options, const NamedSpecs& tensors) {
  const TensorSpec& x = tensors.at("x");
  const std::vector<NamedSpecs> layers = SplitLayers(tensors);
  ABSL_RETURN_IF_ERROR(
      CheckData("x", x, x.rank() == 3,
                options.batch_first ? "[batch, length, d_input]" : "[length, batch, d_input]"));
  ABSL_ASSIGN_OR_RETURN(const RecurrentSizes sizes, CheckRecurrentWeights(options.form, layers[0]));
  ABSL_RETURN_IF_ERROR(CheckRecurrentOptions(options, std::ssize(layers)));
  if (!SizesMatch(x.shape[2], sizes.inputs)) {
    return Invalid("the last axis of x ", FormatShape(x.shape), " has ", x.shape[2],
                   " elements, but the weights take ", sizes.inputs);
  }
  const int64_t batch = x.shape[options.batch_first ? 0 : 1];
  TensorSpec state = {x.dtype, {batch, sizes.units}};
  const int64_t states = options.form.directions * std::ssize(layers);
  if (states > 1) state.shape.insert(state.shape.begin(), states);
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "cell", state));
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "hidden", state));

  const int64_t width = Times(sizes.units, options.form.directions);
  Outline outline = {.outputs = {{"y", {x.dtype, {x.shape[0], x.shape[1], width}}}}};
  if (options.form.cell == Cell::kLstm) outline.outputs.Add("cell", state);
  outline.outputs.Add("hidden", state);
  const int64_t tokens = LeadingElements(x, 1);
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const RecurrentSizes own = {layer == 0 ? sizes.inputs : width, sizes.units};
    if (layer > 0) {
      ABSL_RETURN_IF_ERROR(CheckLaterLayer(options.form, layers[layer], layer, own));
    }
    Outline part;
    MethodFor(options).reserve(options, own, batch, tokens, part);
    outline.prepared_bytes += part.prepared_bytes;
    outline.scratch_bytes = std::max(outline.scratch_bytes, part.scratch_bytes);
    outline.scratch_bytes_per_thread =
        std::max(outline.scratch_bytes_per_thread, part.scratch_bytes_per_thread);
  }
  // What one layer reads and writes, between the first and the last.
  outline.scratch_bytes +=
      BoundedProduct({std::min<int64_t>(std::ssize(layers) - 1, 2), tokens, width, 4});
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareRecurrent(const RecurrentOptions& options,
                                                         const NamedTensors& weights,
                                                         Context& context) {
  std::vector<std::unique_ptr<Kernel>> kernels;
  for (const NamedTensors& layer : SplitLayers(weights)) {
    const RecurrentSizes sizes = *CheckRecurrentWeights(options.form, SpecsOf(layer));
    ABSL_ASSIGN_OR_RETURN(kernels.emplace_back(),
                          MethodFor(options).prepare(options, sizes, layer, context));
  }
  return std::make_unique<RecurrentKernel>(std::move(kernels));
}

template <typename Message>
void FillRecurrentDefaults(v1::Op& op) {
  auto& given = google::protobuf::DownCastMessage<Message>(*MutableAttributesOf(op));
  given.set_bias(!given.has_bias() || given.bias());
  given.set_batch_first(!given.has_batch_first() || given.batch_first());
  if constexpr (requires { given.reverse(); }) given.set_reverse(given.reverse());
}

// Only the batch is followed. The outputs after the first are states.
std::optional<int> FollowSequences(bool batch_first, const OpNode& node, std::string_view port,
                                   int axis, size_t output) {
  const auto batch_axis = [&](bool of_state) -> int {
    if (of_state) return std::ssize(node.outputs[1].value) - 2;
    return batch_first ? 0 : 1;
  };
  return AxisIf(IsRecurrentData(port) && axis == batch_axis(port != "x"), batch_axis(output > 0));
}

std::optional<int64_t> SequenceSize(const OpNode& node, size_t output, int axis) {
  return output == 0 && axis < 2 ? std::optional(node.x()[axis]) : std::nullopt;
}

template <typename Message, Cell kCell, int kDirections>
constexpr OpDefinition Recurrent() {
  constexpr auto kRead = ReadRecurrent<Message, kCell, kDirections>;
  return {.ports = [](const v1::Op& op) { return RecurrentPorts(kRead(op).form); },
          .infer = [](const v1::Op& op, const NamedSpecs& tensors,
                      const OpLimits& /*limits*/) { return InferRecurrent(kRead(op), tensors); },
          .prepare = [](const v1::Op& op, const NamedTensors& weights,
                        Context& context) { return PrepareRecurrent(kRead(op), weights, context); },
          .fill_defaults = FillRecurrentDefaults<Message>,
          .axes = {.follow =
                       [](const OpNode& node, std::string_view port, int axis, size_t output) {
                         return FollowSequences(kRead(node.op).batch_first, node, port, axis,
                                                output);
                       },
                   .size = SequenceSize}};
}

const RegisteredOp kLstm(v1::Op::kLstm, Recurrent<v1::Lstm, Cell::kLstm, 1>());
const RegisteredOp kBiLstm(v1::Op::kBiLstm, Recurrent<v1::BiLstm, Cell::kLstm, 2>());
const RegisteredOp kGru(v1::Op::kGru, Recurrent<v1::Gru, Cell::kGru, 1>());
const RegisteredOp kBiGru(v1::Op::kBiGru, Recurrent<v1::Gru, Cell::kGru, 2>());
const RegisteredOp kRnn(v1::Op::kRnn, Recurrent<v1::Rnn, Cell::kRnn, 1>());
const RegisteredOp kBiRnn(v1::Op::kBiRnn, Recurrent<v1::Rnn, Cell::kRnn, 2>());

}  // namespace
}  // namespace kiln::dense
