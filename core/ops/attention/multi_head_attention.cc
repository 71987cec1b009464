// y = output(attention(query(x), key(x), value(x))), where the four are linear layers.

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/attention/heads.h"
#include "core/ops/attention/layer_parts.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/linear/layer.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

struct Projection {
  std::string_view weight;
  std::string_view bias;
};
constexpr Projection kProjections[] = {{"query.weight", "query.bias"},
                                       {"key.weight", "key.bias"},
                                       {"value.weight", "value.bias"},
                                       {"output.weight", "output.bias"}};
constexpr int kOutputProjection = 3;
// PyTorch keeps the first three in one tensor.
constexpr Projection kStacked = {"in_proj_weight", "in_proj_bias"};

v1::Op InnerAttention(const v1::MultiHeadAttention& options) {
  v1::Op op = AttentionOp(options);
  if (options.has_min_float()) op.mutable_attention()->set_min_float(options.min_float());
  return op;
}

class MultiHeadKernel : public Fp32Kernel {
 public:
  MultiHeadKernel(const v1::MultiHeadAttention& options, std::vector<LinearLayer> layers)
      : heads_(InnerAttention(options).attention()), layers_(std::move(layers)) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    const Shape& shape = inputs.at("x").shape();
    const int64_t d_model = shape[2];
    std::vector<Tensor> projected;
    for (const char* name : {"x", "key", "value"}) {
      const Tensor& source = inputs.at(inputs.contains(name) ? name : "x");
      const LinearLayer& layer = layers_[projected.size()];
      projected.push_back(context.buffers.Allocate(source.spec()));
      ABSL_RETURN_IF_ERROR(layer.Run(source.values<float>().data(), source.elements() / d_model,
                                     nullptr, MutableFloats(projected.back()), context));
    }
    Tensor attended = context.buffers.Allocate({DType::kFp32, shape});
    ABSL_RETURN_IF_ERROR(heads_.Run({.query = {MutableFloats(projected[0]), d_model},
                                     .key = {MutableFloats(projected[1]), d_model},
                                     .value = {MutableFloats(projected[2]), d_model},
                                     .y = MutableFloats(attended),
                                     .d_model = d_model,
                                     .batch = shape[0],
                                     .queries = shape[1],
                                     .keys = projected[1].shape()[1]},
                                    inputs, context));
    return layers_[kOutputProjection].Run(MutableFloats(attended), shape[0] * shape[1], nullptr,
                                          MutableFloats(outputs.at("y")), context);
  }

  const Heads heads_;
  const std::vector<LinearLayer> layers_;
};

Ports MultiHeadPorts(const v1::Op& op) {
  const v1::MultiHeadAttention& options = op.multi_head_attention();
  const bool pytorch = options.layout() == v1::PYTORCH;
  const bool biased = !options.has_bias() || options.bias();
  Ports ports = {{.name = "x"}};
  for (const char* name : {"key", "value", "mask_pad", "mask_keep", "mask_attn"}) {
    ports.push_back({.name = name, .optional = true});
  }
  for (int i = 0; i <= kOutputProjection; ++i) {
    const bool aliased = pytorch && i == kOutputProjection;
    ports.push_back({.name = kProjections[i].weight,
                     .optional = pytorch && !aliased,
                     .weight = true,
                     .alias = aliased ? "out_proj.weight" : ""});
    if (!biased) continue;
    ports.push_back({.name = kProjections[i].bias,
                     .optional = true,
                     .weight = true,
                     .alias = aliased ? "out_proj.bias" : ""});
  }
  for (const std::string_view name : {kStacked.weight, kStacked.bias}) {
    if (!pytorch || (name == kStacked.bias && !biased)) continue;
    ports.push_back({.name = name, .optional = true, .weight = true, .by_position = false});
  }
  return ports;
}

// Gives d_model.
absl::StatusOr<int64_t> CheckProjections(const NamedSpecs& tensors, int64_t width) {
  const TensorSpec& output = tensors.at(kProjections[kOutputProjection].weight);
  const int64_t d_model = width == kUnknownSize && output.rank() == 2 ? output.shape[0] : width;
  if (d_model == 0) return Invalid("d_model must be at least 1");
  const bool stacked = tensors.contains(kStacked.weight);
  for (int i = 0; i <= kOutputProjection; ++i) {
    const auto [weight, bias] = kProjections[i];
    ABSL_RETURN_IF_ERROR(CheckWeight(tensors, weight, {d_model, d_model}));
    ABSL_RETURN_IF_ERROR(CheckWeight(tensors, bias, {d_model}));
    if (i == kOutputProjection) break;
    if (stacked && (tensors.contains(weight) || tensors.contains(bias))) {
      return Invalid(tensors.contains(weight) ? weight : bias, " cannot be given with ",
                     kStacked.weight);
    }
    if (!stacked && !tensors.contains(weight)) {
      return Invalid(weight, " is missing, and so is ", kStacked.weight);
    }
  }
  if (!stacked && tensors.contains(kStacked.bias)) {
    return Invalid(kStacked.bias, " needs ", kStacked.weight);
  }
  ABSL_RETURN_IF_ERROR(CheckWeight(tensors, kStacked.weight, {Times(d_model, 3), d_model}));
  ABSL_RETURN_IF_ERROR(CheckWeight(tensors, kStacked.bias, {Times(d_model, 3)}));
  return d_model;
}

absl::StatusOr<Outline> InferMultiHead(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  TensorSpec y = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckData("x", y, y.rank() == 3, "[batch, length, d_model]"));
  ABSL_ASSIGN_OR_RETURN(y.shape[2], CheckProjections(tensors, y.shape[2]));
  const int64_t d_model = y.shape[2];
  Outline outline = {.outputs = {{"y", y}}};
  const v1::Op inner = InnerAttention(op.multi_head_attention());
  Outline heads;
  ABSL_ASSIGN_OR_RETURN(const int64_t keys, Heads::Infer(inner.attention(), tensors, y, heads));
  // Two of the layers read or write a row for each query, and two for each key.
  for (const int64_t length : {y.shape[1], keys, keys, y.shape[1]}) {
    const int64_t rows = BoundedProduct({y.shape[0], length});
    LinearLayer::Reserve(rows, d_model, d_model, {}, outline);
    outline.scratch_bytes += BoundedProduct({rows, d_model, 4});
  }
  outline.scratch_bytes += heads.scratch_bytes;
  outline.scratch_bytes_per_thread += heads.scratch_bytes_per_thread;
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

// One of three equal parts, along the first axis.
Tensor ThirdOf(const Tensor& stacked, int part) {
  TensorSpec spec = stacked.spec();
  spec.shape[0] /= 3;
  return {spec, Buffer(stacked.buffer(), stacked.buffer().get() + part * spec.bytes())};
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareMultiHead(const v1::Op& op,
                                                         const NamedTensors& given,
                                                         Context& context) {
  const v1::MultiHeadAttention& options = op.multi_head_attention();
  NamedTensors weights = given;
  for (const auto member : {&Projection::weight, &Projection::bias}) {
    const Tensor* stacked = given.Find(kStacked.*member);
    for (int i = 0; stacked != nullptr && i < kOutputProjection; ++i) {
      weights.Add(kProjections[i].*member, ThirdOf(*stacked, i));
    }
  }
  std::vector<LinearLayer> layers;
  for (const auto& [weight, bias] : kProjections) {
    ABSL_ASSIGN_OR_RETURN(LinearLayer layer,
                          LinearLayer::Pack(weights.at(weight), options.layout() == v1::PYTORCH,
                                            weights.Find(bias), {}, context));
    layers.push_back(std::move(layer));
  }
  return std::make_unique<MultiHeadKernel>(options, std::move(layers));
}

void FillMultiHeadDefaults(v1::Op& op) {
  v1::MultiHeadAttention& options = *op.mutable_multi_head_attention();
  if (!options.has_bias()) options.set_bias(true);
  options.set_min_float(MinFloatOf(options));
  options.set_causal(options.causal());
  options.set_quiet_softmax(options.quiet_softmax());
  options.set_quiet_softmax_shifted(options.quiet_softmax() && options.quiet_softmax_shifted());
}

absl::StatusOr<int> ExpandMultiHead(const Whole& whole) {
  const v1::MultiHeadAttention& options = whole.op.multi_head_attention();
  const int x = whole.inputs.at("x");
  const int key = whole.inputs.contains("key") ? whole.inputs.at("key") : x;
  const int value = whole.inputs.contains("value") ? whole.inputs.at("value") : key;
  return LayerParts(whole, 0, "", options.layout())
      .Attention("", InnerAttention(options), x, key, value);
}

void AdoptMultiHeadFormula(BurnRelease release, v1::Op& op) {
  AdoptSoftmax(release, *op.mutable_multi_head_attention());
}

// It stays whole in a graph only if a request sends its weights.
const RegisteredOp kMultiHeadAttention(v1::Op::kMultiHeadAttention,
                                       {.ports = MultiHeadPorts,
                                        .infer = InferMultiHead,
                                        .prepare = PrepareMultiHead,
                                        .fill_defaults = FillMultiHeadDefaults,
                                        .axes = kMixesEveryAxis,
                                        .composite = {.expand = ExpandMultiHead},
                                        .burn = {.adopt_formula = AdoptMultiHeadFormula}});

}  // namespace
}  // namespace kiln::dense
