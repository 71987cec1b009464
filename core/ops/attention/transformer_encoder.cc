// Burn's TransformerEncoder, and PyTorch's. It has no kernel: a graph writes out its layers.

#include <optional>
#include <span>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/ops/array/activations.h"
#include "core/ops/attention/heads.h"
#include "core/ops/attention/layer_parts.h"
#include "core/ops/norm/divisor.h"
#include "core/ops/registry.h"

namespace kiln::dense {
namespace {

// In the order of Burn's fields. The aliases are what its adapter for PyTorch writes.
constexpr Port kBurnEncoderLayer[] = {
    {"mha.query.weight"},
    {.name = "mha.query.bias", .optional = true},
    {"mha.key.weight"},
    {.name = "mha.key.bias", .optional = true},
    {"mha.value.weight"},
    {.name = "mha.value.bias", .optional = true},
    {"mha.output.weight"},
    {.name = "mha.output.bias", .optional = true},
    {"pwff.linear_inner.weight"},
    {.name = "pwff.linear_inner.bias", .optional = true},
    {"pwff.linear_outer.weight"},
    {.name = "pwff.linear_outer.bias", .optional = true},
    {.name = "norm_1.gamma", .alias = "norm_1.weight"},
    {.name = "norm_1.beta", .optional = true, .alias = "norm_1.bias"},
    {.name = "norm_2.gamma", .alias = "norm_2.weight"},
    {.name = "norm_2.beta", .optional = true, .alias = "norm_2.bias"},
};

constexpr Port kPyTorchEncoderLayer[] = {
    {"self_attn.in_proj_weight"},
    {.name = "self_attn.in_proj_bias", .optional = true},
    {"self_attn.out_proj.weight"},
    {.name = "self_attn.out_proj.bias", .optional = true},
    {"linear1.weight"},
    {.name = "linear1.bias", .optional = true},
    {"linear2.weight"},
    {.name = "linear2.bias", .optional = true},
    {"norm1.weight"},
    {.name = "norm1.bias", .optional = true},
    {"norm2.weight"},
    {.name = "norm2.bias", .optional = true},
};

Ports EncoderPorts(const v1::Op& /*op*/) {
  return {{"x"},
          {.name = "mask_pad", .optional = true},
          {.name = "mask_keep", .optional = true},
          {.name = "mask_attn", .optional = true}};
}

absl::StatusOr<Outline> InferEncoder(const v1::Op& /*op*/, const NamedSpecs& /*tensors*/,
                                     const OpLimits& /*limits*/) {
  return Invalid(kOnlyInManifests);
}

absl::StatusOr<std::span<const Port>> EncoderLayerPorts(
    const v1::Op& op, absl::FunctionRef<bool(std::string_view)> holds) {
  if (!holds("self_attn")) return std::span<const Port>(kBurnEncoderLayer);
  if (op.transformer_encoder().layout() != v1::PYTORCH) {
    return Invalid("its layers have PyTorch's names; give `layout: PYTORCH`");
  }
  return std::span<const Port>(kPyTorchEncoderLayer);
}

std::optional<int64_t> EncoderLayerCount(const v1::Op& op) {
  const v1::TransformerEncoder& encoder = op.transformer_encoder();
  return encoder.has_n_layers() ? std::optional<int64_t>(encoder.n_layers()) : std::nullopt;
}

absl::StatusOr<int> ExpandLayer(const v1::TransformerEncoder& encoder, const LayerParts& layer,
                                int x) {
  const bool pytorch = layer.Has("linear1.weight");
  const bool norm_first = encoder.norm_first();
  v1::Op norm;
  norm.mutable_layer_norm()->set_epsilon_outside_sqrt(encoder.epsilon_outside_sqrt());
  if (encoder.has_layer_norm_eps())
    norm.mutable_layer_norm()->set_epsilon(encoder.layer_norm_eps());
  v1::Activation activation = encoder.activation();
  if (!encoder.has_activation()) activation.set_kind(v1::Activation::GELU);

  const auto attend = [&](int input) {
    return layer.Attention(pytorch ? "self_attn." : "mha.", AttentionOp(encoder), input, input,
                           input);
  };
  const auto feed_forward = [&](int input) -> absl::StatusOr<int> {
    ABSL_ASSIGN_OR_RETURN(int inner,
                          layer.Linear(pytorch ? "linear1" : "pwff.linear_inner", input));
    if (const std::optional<v1::Op> op = ActivationOp(activation)) {
      ABSL_ASSIGN_OR_RETURN(inner, layer.Add("activation", *op, {{"x", inner}}));
    }
    return layer.Linear(pytorch ? "linear2" : "pwff.linear_outer", inner);
  };
  for (const bool first : {true, false}) {
    // With norm_first, Burn puts norm_2 before the attention.
    const int number = first == (pytorch || !norm_first) ? 1 : 2;
    const std::string name = absl::StrCat(pytorch ? "norm" : "norm_", number);
    int input = x;
    if (norm_first) {
      ABSL_ASSIGN_OR_RETURN(input, layer.Norm(name, norm, x));
      if (encoder.normalized_residual()) x = input;
    }
    ABSL_ASSIGN_OR_RETURN(const int change, first ? attend(input) : feed_forward(input));
    ABSL_ASSIGN_OR_RETURN(x, layer.Sum("add", change, x));
    if (!norm_first) {
      ABSL_ASSIGN_OR_RETURN(x, layer.Norm(name, norm, x));
    }
  }
  return x;
}

absl::StatusOr<int> ExpandEncoder(const Whole& whole) {
  const v1::TransformerEncoder& encoder = whole.op.transformer_encoder();
  if (encoder.activation().has_negative_slope() &&
      encoder.activation().kind() != v1::Activation::LEAKY_RELU) {
    return Invalid("activation has a negative_slope, which only LEAKY_RELU takes");
  }
  for (const auto& input : whole.inputs) {
    if (input.name == "x" || input.name.starts_with("mask_")) continue;
    return Invalid("unknown tensor ", Quoted(input.name),
                   "; it takes x, mask_pad, mask_keep, mask_attn");
  }
  int x = whole.inputs.at("x");
  for (size_t index = 0; index < whole.layers.size(); ++index) {
    const LayerParts layer(whole, index, absl::StrCat("layers.", index, "."), encoder.layout());
    ABSL_ASSIGN_OR_RETURN(x, ExpandLayer(encoder, layer, x));
  }
  return x;
}

void AdoptEncoderFormula(BurnRelease release, v1::Op& op) {
  constexpr BurnRelease kPlainResidual = {12, 0};
  v1::TransformerEncoder& encoder = *op.mutable_transformer_encoder();
  if (release < kPlainResidual && !encoder.has_normalized_residual())
    encoder.set_normalized_residual(true);
  norm::AdoptDivisor(release < norm::kLayerNormEpsilonInside, encoder);
  AdoptSoftmax(release, encoder);
}

const RegisteredOp kTransformerEncoder(v1::Op::kTransformerEncoder,
                                       {.ports = EncoderPorts,
                                        .infer = InferEncoder,
                                        .prepare = nullptr,
                                        .axes = kMixesEveryAxis,
                                        .composite = {.expand = ExpandEncoder,
                                                      .layer_ports = EncoderLayerPorts,
                                                      .layer_count = EncoderLayerCount},
                                        .burn = {.adopt_formula = AdoptEncoderFormula}});

}  // namespace
}  // namespace kiln::dense
