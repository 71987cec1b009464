#include "core/importer/burn/linear_layouts.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace kiln {
namespace {

bool ShowsLayout(const Layer& layer) {
  return layer.kind == Layer::Kind::kLinear && layer.bias && layer.in != layer.out;
}

bool HidesLayout(const Layer& layer) {
  return layer.kind == Layer::Kind::kLinear && !ShowsLayout(layer);
}

void TurnRound(Layer& layer) {
  layer.transposed = !layer.transposed;
  std::swap(layer.in, layer.out);
}

// How many layers read the width that the previous layer gives. With `turned`, the layers whose
// layout is unknown are transposed first.
int CountFits(std::vector<Layer> layers, bool turned) {
  int fits = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (turned && HidesLayout(layers[i])) TurnRound(layers[i]);
    if (i > 0 && layers[i].in == layers[i - 1].out) ++fits;
  }
  return fits;
}

// A safetensors file may follow either Burn or PyTorch throughout.
bool FollowsPyTorch(const Record& record, const std::vector<Layer>& layers,
                    ManifestWriter& writer) {
  const auto ends_with = [&](std::string_view ending) {
    return std::ranges::any_of(
        record.tensors(), [&](const RecordTensor& entry) { return entry.path.ends_with(ending); });
  };
  const bool as_pytorch = std::ranges::any_of(layers, &Layer::transposed);
  const bool as_burn = std::ranges::any_of(
      layers, [](const Layer& layer) { return ShowsLayout(layer) && !layer.transposed; });
  const bool renamed = !ends_with("gamma") &&
                       (ends_with("norm_1.weight") || std::ranges::any_of(layers, &Layer::is_norm));
  const bool pytorch = !as_burn && (as_pytorch || renamed || record.burn_version().empty());
  writer.SetLayout(pytorch ? "PYTORCH" : "BURN");
  if (!as_burn && !as_pytorch) {
    writer.Assume(
        "the layout above. A linear layer's weight is [in, out] in BURN's, and [out, in] "
        "in PYTORCH's.");
  }
  return pytorch;
}

}  // namespace

void ChooseLayouts(const Record& record, std::vector<Layer>& layers, Origin& origin,
                   ManifestWriter& writer) {
  const bool safetensors = record.format() == RecordFormat::kSafetensors;
  origin.pytorch = safetensors && FollowsPyTorch(record, layers, writer);
  int transposed = 0;
  int plain = 0;
  for (const Layer& layer : layers) {
    if (ShowsLayout(layer)) ++(layer.transposed ? transposed : plain);
  }
  // LinearLayout came with Burn 0.19, and each layer has its own.
  const bool may_mix = origin.minor >= 19 && !(safetensors && record.burn_version().empty());
  const int gain = may_mix && !safetensors ? CountFits(layers, true) - CountFits(layers, false) : 0;
  const bool turn =
      origin.pytorch || gain > 0 || (gain == 0 && transposed > 0 && transposed >= plain);
  for (Layer& layer : layers) {
    if (!HidesLayout(layer)) continue;
    if (turn) TurnRound(layer);
    layer.doubtful_layout = may_mix && (transposed > 0 || gain > 0);
  }
}

}  // namespace kiln
