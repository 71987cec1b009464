#include "core/importer/burn/layer_op.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/importer/manifest_writer.h"

namespace kiln {
namespace {

// The part of the user's config that is for attention of this width. Burn's own configs have these
// keys, and users nest them in theirs.
std::optional<Config> FindAttentionConfig(const Config& config, int64_t width, int depth = 8) {
  const int64_t heads = config.Count("n_heads", 0);
  if (heads > 0 && width % heads == 0 && config.Count("d_model", width) == width) return config;
  if (depth == 0) return std::nullopt;
  for (const Config& child : config.Children()) {
    if (std::optional<Config> found = FindAttentionConfig(child, width, depth - 1)) return found;
  }
  return std::nullopt;
}

int64_t LargestDivisor(int64_t number, int64_t most) {
  while (number % most != 0) --most;
  return most;
}

class OpBuilder {
 public:
  OpBuilder(const Layer& layer, const Origin& origin) : layer_(layer), origin_(origin) {}

  LayerOp Build(const Setting& setting) && {
    using enum Layer::Kind;
    switch (layer_.kind) {
      case kOther:
        return {};
      case kEmbedding:
        return Finish("embedding");
      case kLinear:
        Weights();
        return Finish("linear");
      case kConv1d:
      case kConv2d:
        Convolution(setting.padded);
        return Finish(layer_.kind == kConv1d ? "conv1d" : "conv2d");
      case kConvTranspose1d:
        Convolution(/*padded=*/false);
        return Finish("conv_transpose1d");
      case kLstm:
      case kBiLstm:
        Weights();
        assumed_.emplace_back("the batch is the first axis, and the state starts at zero");
        return Finish(layer_.kind == kLstm ? "lstm" : "bi_lstm");
      case kAttention:
      case kEncoder:
        Attention();
        return Finish(layer_.kind == kEncoder ? "transformer_encoder" : "multi_head_attention");
      case kBatchNorm:
        Epsilon(0);
        if (setting.channels_last) attributes_.emplace_back("channels_last: true");
        return Finish("batch_norm");
      case kLayerNorm:
        Epsilon(14);
        Bias();
        return Finish("layer_norm");
      case kRmsNorm:
        Epsilon(0);
        return Finish("rms_norm");
      case kGroupNorm:
        Guess("num_groups", LargestDivisor(layer_.in, std::clamp<int64_t>(layer_.in / 2, 1, 32)));
        if (origin_.minor < 12) Remark(12, "took the mean of sqrt(x) for the variance");
        [[fallthrough]];
      case kInstanceNorm:
        Epsilon(17);
        Bias();
        return Finish(layer_.kind == kGroupNorm ? "group_norm" : "instance_norm");
    }
    return {};
  }

 private:
  template <typename T>
  void Set(std::string_view name, const T& value) {
    attributes_.push_back(absl::StrCat(name, ": ", value));
  }

  template <typename T>
  void Guess(std::string_view name, const T& value) {
    Set(name, value);
    guessed_.push_back(name);
  }

  void Remark(int until, std::string_view what) {
    remarks_.push_back(absl::StrCat("Before 0.", until, ", Burn ", what, "."));
  }

  void Bias() {
    if (!layer_.bias) attributes_.emplace_back("bias: false");
  }

  void Weights() {
    Bias();
    if (layer_.doubtful_layout) {
      Set("layout", layer_.transposed ? "PYTORCH" : "BURN");
      assumed_.emplace_back(
          "the layout, which is PYTORCH for LinearLayout::Col and BURN for LinearLayout::Row");
    } else if (layer_.transposed && !origin_.pytorch) {
      Set("layout", "PYTORCH");
    }
  }

  void Convolution(bool padded) {
    Guess("stride", 1);
    // Not padding_same, whose meaning changed in Burn 0.21.
    std::vector<int64_t> padding;
    for (size_t axis = 2; axis < layer_.shape.size(); ++axis) {
      padding.push_back(padded ? (layer_.shape[axis] - 1) / 2 : 0);
    }
    const bool uniform = padding.front() == padding.back();
    Guess("padding", uniform ? absl::StrCat(padding.front())
                             : absl::StrCat("[", absl::StrJoin(padding, ", "), "]"));
    Guess("dilation", 1);
    if (layer_.groups > 1) Guess("groups", layer_.groups);
    Bias();
  }

  // `moved` is the version of Burn that put epsilon under the square root.
  void Epsilon(int moved) {
    Guess("epsilon", "1e-5");
    OldFormula(moved);
  }

  void OldFormula(int moved) {
    if (origin_.minor >= moved) return;
    attributes_.emplace_back("epsilon_outside_sqrt: true");
    Remark(moved, "divided by sqrt(variance) + epsilon");
  }

  void Attention() {
    const Config config = FindAttentionConfig(origin_.config, layer_.in).value_or(Config());
    if (config.Has("n_heads")) {
      Set("n_heads", config.Count("n_heads"));
      remarks_.emplace_back("Attributes that are not marked are from config.json.");
    } else {
      Guess("n_heads", LargestDivisor(layer_.in, std::clamp<int64_t>(layer_.in / 32, 1, 8)));
    }
    const auto flag = [&](std::string_view name) {
      const std::string_view value = config.Flag(name) ? "true" : "false";
      config.Has(name) ? Set(name, value) : Guess(name, value);
    };
    flag("quiet_softmax");
    Guess("causal", "false");
    if (layer_.kind == Layer::Kind::kAttention) return Bias();

    flag("norm_first");
    if (origin_.positional) Set("n_layers", layer_.depth);
    OldFormula(14);
    // The epsilon and the activation could not be configured before Burn 0.21.
    if (origin_.minor < 21) return;
    const double epsilon = config.Number("layer_norm_eps", 1e-5);
    config.Has("layer_norm_eps") ? Set("layer_norm_eps", epsilon) : Guess("layer_norm_eps", "1e-5");
    constexpr std::pair<std::string_view, std::string_view> kKinds[] = {
        {"Gelu", "GELU"},
        {"GeluApproximate", "GELU_APPROXIMATE"},
        {"Relu", "RELU"},
        {"Tanh", "TANH"},
        {"Sigmoid", "SIGMOID"}};
    for (const auto& [name, kind] : kKinds) {
      if (config.Text("activation") != name) continue;
      return Set("activation", absl::StrCat("{ kind: ", kind, " }"));
    }
    Guess("activation", "{ kind: GELU }");
  }

  LayerOp Finish(std::string_view op) {
    if (!guessed_.empty()) assumed_.insert(assumed_.begin(), absl::StrJoin(guessed_, ", "));
    if (layer_.doubtful) {
      assumed_.push_back(absl::StrCat("the op, as its tensors fit ", layer_.name));
    } else if (origin_.positional) {
      assumed_.emplace_back("the op, from the shapes of its tensors");
    }
    return {OpText(op, attributes_), absl::StrJoin(assumed_, "; "), std::move(remarks_)};
  }

  const Layer& layer_;
  const Origin& origin_;
  std::vector<std::string> attributes_;
  std::vector<std::string_view> guessed_;
  std::vector<std::string> assumed_;
  std::vector<std::string> remarks_;
};

}  // namespace

LayerOp OpFor(const Layer& layer, const Origin& origin, const Setting& setting) {
  return OpBuilder(layer, origin).Build(setting);
}

}  // namespace kiln
