#include "core/graph/expansion.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/graph/attributes.h"
#include "core/graph/lazy_weights.h"

namespace kiln {
namespace {

// Adds the parts of one module.
class Expander {
 public:
  // `path` says where the module lies in `whole`, and is empty or ends with a dot.
  Expander(const Node& whole, std::string path, const Named<Weight>& weights,
           v1::WeightLayout layout, AddNode add)
      : whole_(whole), path_(std::move(path)), weights_(weights), layout_(layout), add_(add) {}

  absl::StatusOr<int> Add(std::string_view part, Node node) const {
    const std::string name = absl::StrCat(path_, part);
    node.label = absl::StrCat(whole_.label, " ", name);
    const absl::StatusOr<Wires> outputs = add_(std::move(node));
    if (!outputs.ok()) return About(name, outputs.status());
    return (*outputs)[0].value;
  }

  absl::StatusOr<int> Linear(std::string_view part, int input) const {
    Named<Weight> weights;
    for (const std::string_view port : {"weight", "bias"}) Take(part, port, port, weights);
    return Linear(part, input, std::move(weights));
  }

  absl::StatusOr<int> Norm(std::string_view part, const v1::Op& op, int input) const {
    Node node{op, {{"x", input}}};
    for (const std::string_view name : {"gamma", "weight"}) Take(part, name, "gamma", node.weights);
    for (const std::string_view name : {"beta", "bias"}) Take(part, name, "beta", node.weights);
    return Add(part, std::move(node));
  }

  absl::StatusOr<int> Sum(std::string_view part, int x, int other) const {
    Node node{.inputs = {{"x", x}, {"other", other}}};
    node.op.mutable_add();
    return Add(part, std::move(node));
  }

  // `prefix` goes before the names of its weights. The masks are those of the whole.
  absl::StatusOr<int> Attention(const std::string& prefix, const v1::Op& op, int query, int key,
                                int value) const {
    Node attention{op, {{"query", query}, {"key", key}, {"value", value}}};
    for (int index = 0; index < 3; ++index) {
      auto& [name, input] = attention.inputs[index];
      ABSL_ASSIGN_OR_RETURN(input, Projection(prefix, name, index, input));
    }
    for (const auto& [port, mask] : whole_.inputs) {
      if (port.starts_with("mask_")) attention.inputs.Add(port, mask);
    }
    ABSL_ASSIGN_OR_RETURN(const int mixed, Add(prefix + "attention", std::move(attention)));
    return Linear(prefix + (Has(prefix + "out_proj.weight") ? "out_proj" : "output"), mixed);
  }

  bool Has(std::string_view name) const { return weights_.contains(name); }

 private:
  void Take(std::string_view part, std::string_view name, std::string_view port,
            Named<Weight>& weights) const {
    if (const Weight* found = weights_.Find(absl::StrCat(part, ".", name))) {
      weights.Add(port, *found);
    }
  }

  absl::StatusOr<int> Linear(std::string_view part, int input, Named<Weight> weights) const {
    Node node{.inputs = {{"x", input}}, .weights = std::move(weights)};
    node.op.mutable_linear()->set_layout(layout_);
    return Add(part, std::move(node));
  }

  // PyTorch keeps the three in one tensor.
  absl::StatusOr<int> Projection(const std::string& prefix, std::string_view name, int index,
                                 int input) const {
    const std::string part = absl::StrCat(prefix, name);
    if (!Has(prefix + "in_proj_weight")) return Linear(part, input);
    Named<Weight> weights;
    for (const std::string_view port : {"weight", "bias"}) {
      const std::string all = absl::StrCat(prefix, "in_proj_", port);
      if (!Has(all)) continue;
      const TensorSpec& spec = weights_.at(all).spec;
      if (spec.rank() == 0 || spec.shape[0] % 3 != 0) {
        return absl::InvalidArgumentError(absl::StrCat(
            path_, all, " is ", spec, ", which does not divide into query, key and value"));
      }
      weights.Add(port, Part(weights_.at(all), index, 3));
    }
    return Linear(part, input, std::move(weights));
  }

  const Node& whole_;
  const std::string path_;
  const Named<Weight>& weights_;
  const v1::WeightLayout layout_;
  const AddNode add_;
};

template <typename Message>
v1::Op AttentionOp(const Message& message) {
  v1::Op op;
  v1::Attention& attention = *op.mutable_attention();
  if (message.has_n_heads()) attention.set_n_heads(message.n_heads());
  attention.set_causal(message.causal());
  attention.set_quiet_softmax(message.quiet_softmax());
  attention.set_quiet_softmax_shifted(message.quiet_softmax_shifted());
  return op;
}

absl::StatusOr<int> ExpandLayer(const v1::TransformerEncoder& encoder, const Expander& layer,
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
    if (activation.kind() != v1::Activation::KIND_UNSPECIFIED) {
      ABSL_ASSIGN_OR_RETURN(inner, layer.Add("activation", {OpOf(activation), {{"x", inner}}}));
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

}  // namespace

absl::StatusOr<Wires> ExpandAttention(const Node& node, AddNode add) {
  const v1::MultiHeadAttention& message = node.op.multi_head_attention();
  v1::Op op = AttentionOp(message);
  if (message.has_min_float()) op.mutable_attention()->set_min_float(message.min_float());
  const int key = node.inputs.contains("key") ? node.inputs.at("key") : node.x();
  const int value = node.inputs.contains("value") ? node.inputs.at("value") : key;
  const Expander expander(node, "", node.weights, message.layout(), add);
  ABSL_ASSIGN_OR_RETURN(const int y, expander.Attention("", op, node.x(), key, value));
  return Wires{{"y", y}};
}

absl::StatusOr<Wires> ExpandEncoder(const Node& node, std::span<const Named<Weight>> layers,
                                    AddNode add) {
  const v1::TransformerEncoder& encoder = node.op.transformer_encoder();
  if (encoder.activation().has_negative_slope() &&
      encoder.activation().kind() != v1::Activation::LEAKY_RELU) {
    return absl::InvalidArgumentError(
        "activation has a negative_slope, which only LEAKY_RELU takes");
  }
  for (const auto& input : node.inputs) {
    if (input.name == "x" || input.name.starts_with("mask_")) continue;
    return absl::InvalidArgumentError(absl::StrCat("unknown tensor ", Quoted(input.name),
                                                   "; it takes x, mask_pad, mask_keep, mask_attn"));
  }
  int x = node.x();
  for (size_t index = 0; index < layers.size(); ++index) {
    const Expander layer(node, absl::StrCat("layers.", index, "."), layers[index], encoder.layout(),
                         add);
    ABSL_ASSIGN_OR_RETURN(x, ExpandLayer(encoder, layer, x));
  }
  return Wires{{"y", x}};
}

}  // namespace kiln
