#include "core/passes/folding.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/attributes.h"
#include "core/graph/lazy_weights.h"
#include "core/ops/registry.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// Each fold wraps the one before it, so a manifest must not decide how many there are.
constexpr size_t kMostNotes = 8;

// A weight as [groups, rows, channels, run], where an element's output channel is its group's first
// plus its index along `channels`.
struct WeightView {
  int64_t groups = 1;
  int64_t rows = 1;
  int64_t channels = 1;
  int64_t run = 1;
};

WeightView ViewOfWeight(const v1::Op& op, const TensorSpec& weight) {
  const auto [axis, groups] = DefinitionOf(op).rewrites.weight_outputs(op);
  int64_t before = 1;
  for (int i = 0; i < axis; ++i) before *= weight.shape[i];
  const int64_t channels = weight.shape[axis];
  return {groups, before / groups, channels, weight.elements() / before / channels};
}

// Calls `visit(element, its channel's affine)` for each element of `weight`, in order.
template <typename Visit>
void ForEachWithAffine(const Weight& weight, WeightView view,
                       std::span<const ChannelAffine> affines, Visit visit) {
  const Tensor source = Convert(weight.make(), DType::kFp32);
  const float* from = source.values<float>().data();
  for (int64_t row = 0; row < view.groups * view.rows; ++row) {
    for (const ChannelAffine& affine :
         affines.subspan(row / view.rows * view.channels, view.channels)) {
      for (int64_t i = 0; i < view.run; ++i) visit(*from++, affine);
    }
  }
}

constexpr double kLargestFp32 = std::numeric_limits<float>::max();
constexpr double kLeastNormalFp32 = std::numeric_limits<float>::min();

// Whether a finite element would overflow, and so make a NaN of an input of 0; or would sink toward
// 0, and make one of an infinite input. In BF16 a subnormal number counts as 0.
bool ScalingLeavesRange(const Weight& weight, WeightView view,
                        std::span<const ChannelAffine> affines) {
  bool leaves = false;
  ForEachWithAffine(weight, view, affines, [&](double element, const ChannelAffine& affine) {
    const double scaled = std::abs(element * affine.scale);
    if (scaled > kLargestFp32) leaves = leaves || std::isfinite(element);
    if (scaled < kLeastNormalFp32) leaves = leaves || (scaled > 0 && scaled < std::abs(element));
  });
  return leaves;
}

bool BiasOverflows(const Weight& bias, std::span<const ChannelAffine> affines) {
  bool overflows = false;
  ForEachWithAffine(bias, {.channels = std::ssize(affines)}, affines,
                    [&](double element, const ChannelAffine& affine) {
                      const double folded = std::abs(element * affine.scale + affine.shift);
                      overflows = overflows || (std::isfinite(element) && folded > kLargestFp32);
                    });
  return overflows;
}

// `key` tells `make` from others.
Weight Transformed(const Weight& weight, WeightView view, bool shifts, const MakeAffines& make,
                   const std::string& key) {
  const TensorSpec spec{DType::kFp32, weight.spec.shape};
  return {spec, absl::StrCat("fold(", weight.key, ",", key, ")"), [=] {
            Tensor result = Tensor::Allocate(spec);
            float* to = result.mutable_values<float>().data();
            ForEachWithAffine(weight, view, make(),
                              [&](float element, const ChannelAffine& affine) {
                                *to++ = element * affine.scale + (shifts ? affine.shift : 0);
                              });
            return result;
          }};
}

}  // namespace

Node* OpenLayer(const Graph& graph, const Usage& usage, int value) {
  Node* layer = usage.SoleSource(value);
  const bool open = layer != nullptr && IsLayer(layer->op) &&
                    graph.values[value].dtype == DType::kFp32 &&
                    FusionOf(layer->op).after().kind() == v1::Activation::KIND_UNSPECIFIED;
  return open ? layer : nullptr;
}

int OutputChannelAxis(const Graph& graph, const Node& layer) {
  const bool last =
      DefinitionOf(layer.op).rewrites.channels_always_last || IsChannelsLast(layer.op);
  return last ? graph.values[layer.y()].rank() - 1 : 1;
}

void Fold(Node& layer, Node& follower, const MakeAffines& make, std::string note, Usage& usage) {
  if (layer.inputs.size() > 1 || layer.notes.size() >= kMostNotes) return;
  Weight& weight = layer.weights.at("weight");
  if (weight.spec.elements() == 0) return;
  const std::vector<ChannelAffine> affines = make();
  const auto finite = [](const ChannelAffine& affine) {
    return std::isfinite(static_cast<float>(affine.scale)) &&
           std::isfinite(static_cast<float>(affine.shift));
  };
  if (!std::ranges::all_of(affines, finite)) return;
  const WeightView view = ViewOfWeight(layer.op, weight.spec);
  const bool scales =
      std::ranges::any_of(affines, [](const ChannelAffine& each) { return each.scale != 1; });
  if (scales && ScalingLeavesRange(weight, view, affines)) return;
  if (layer.weights.contains("bias") && BiasOverflows(layer.weights.at("bias"), affines)) return;

  const std::string key = follower.Key();
  if (scales) weight = Transformed(weight, view, /*shifts=*/false, make, key);
  const int64_t channels = std::ssize(affines);
  if (!layer.weights.contains("bias")) layer.weights.Add("bias", Zeros(channels));
  Weight& bias = layer.weights.at("bias");
  bias = Transformed(bias, {.channels = channels}, /*shifts=*/true, make, key);
  AllowBias(layer.op);
  usage.Absorb(layer, follower, std::move(note));
}

}  // namespace kiln
