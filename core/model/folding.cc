#include "core/model/folding.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/model/attributes.h"
#include "core/model/weights.h"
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
  const Shape& shape = weight.shape;
  if (op.has_conv_transpose1d()) {
    const int64_t groups = op.conv_transpose1d().has_groups() ? op.conv_transpose1d().groups() : 1;
    return {groups, shape[0] / groups, shape[1], shape[2]};
  }
  if (op.has_linear() && op.linear().layout() != v1::PYTORCH) return {1, shape[0], shape[1], 1};
  return {1, 1, shape[0], weight.elements() / shape[0]};
}

// `key` tells `make` from others.
Weight Transformed(const Weight& weight, WeightView view, bool shifts, const MakeAffines& make,
                   const std::string& key) {
  const TensorSpec spec{DType::kFp32, weight.spec.shape};
  return {spec, absl::StrCat("fold(", weight.key, ",", key, ")"), [=] {
            const std::vector<ChannelAffine> affines = make();
            const Tensor source = Convert(weight.make(), DType::kFp32);
            Tensor result = Tensor::Allocate(spec);
            const float* from = source.values<float>().data();
            float* to = result.mutable_values<float>().data();
            for (int64_t row = 0; row < view.groups * view.rows; ++row) {
              for (const ChannelAffine& affine :
                   std::span(affines).subspan(row / view.rows * view.channels, view.channels)) {
                const double shift = shifts ? affine.shift : 0;
                for (int64_t i = 0; i < view.run; ++i) *to++ = *from++ * affine.scale + shift;
              }
            }
            return result;
          }};
}

}  // namespace

Node* OpenLayer(const Network& network, const Usage& usage, int value) {
  Node* layer = usage.SoleSource(value);
  const bool open = layer != nullptr && IsLayer(layer->op) &&
                    network.values[value].dtype == DType::kFp32 &&
                    FusionOf(layer->op).after().kind() == v1::Activation::KIND_UNSPECIFIED;
  return open ? layer : nullptr;
}

int OutputChannelAxis(const Network& network, const Node& layer) {
  const bool last = layer.op.has_linear() || IsChannelsLast(layer.op);
  return last ? network.values[layer.y()].rank() - 1 : 1;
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

  const std::string key = follower.Key();
  if (std::ranges::any_of(affines, [](const ChannelAffine& each) { return each.scale != 1; })) {
    weight = Transformed(weight, ViewOfWeight(layer.op, weight.spec), /*shifts=*/false, make, key);
  }
  const int64_t channels = std::ssize(affines);
  if (!layer.weights.contains("bias")) layer.weights.Add("bias", Zeros(channels));
  Weight& bias = layer.weights.at("bias");
  bias = Transformed(bias, {.channels = channels}, /*shifts=*/true, make, key);
  AllowBias(layer.op);
  usage.Absorb(layer, follower, std::move(note));
}

}  // namespace kiln
