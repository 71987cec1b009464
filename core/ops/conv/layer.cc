#include "core/ops/conv/layer.h"

#include <utility>

#include "core/ops/conv/adapter.h"
#include "core/ops/dense/kernels.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// Changes the precision and the layout of `layer` to the method's.
const ConvMethod& ChooseMethod(ConvLayer& layer, bool channels_last) {
  if (layer.groups > 1 && layer.inputs == 1 && layer.outputs == 1) {
    // It waits for memory, not for products, so narrowing x first would only slow it.
    layer.precision = DType::kFp32;
    return kDepthwiseConv;
  }
  if (SuitsPaired(layer)) {
    layer.channels_first = !channels_last && PairedTakesChannelsFirst(layer);
    return kPairedConv;
  }
  if (SuitsWinograd(layer)) return kWinogradConv;
  return SuitsNarrow(layer) ? kNarrowConv : kDirectConv;
}

// Takes out of `layer` what the method leaves undone.
Adaptation SplitFusion(ConvLayer& layer, bool channels_last, const ConvTraits& traits) {
  Adaptation adaptation = {.channels_last = channels_last,
                           .kernel_channels_last = !layer.channels_first,
                           .kernel_input = layer.precision};
  v1::Fusion& left = adaptation.fusion;
  left.set_precision(layer.fusion.precision());
  if (!traits.applies_before) left.set_allocated_before(layer.fusion.release_before());
  if (!traits.applies_after) left.set_allocated_after(layer.fusion.release_after());
  return adaptation;
}

}  // namespace

void OutlineConv(const ConvLayer& layer, bool channels_last, const TensorSpec& x,
                 const TensorSpec& y, Outline& outline) {
  ConvLayer chosen = layer;
  const ConvTraits traits = ChooseMethod(chosen, channels_last).traits(chosen);
  const bool residual = layer.fusion.residual();
  if (residual) outline.in_place = "residual";
  outline.scratch_bytes_per_thread = traits.scratch_bytes_per_thread;
  outline.scratch_bytes = SplitFusion(chosen, channels_last, traits).ScratchBytes(x, y, residual);
  outline.prepared_bytes = traits.prepared_bytes;
}

std::unique_ptr<Kernel> PrepareConv(ConvLayer layer, bool channels_last, const ConvWeights& weights,
                                    Context& context) {
  const ConvMethod& method = ChooseMethod(layer, channels_last);
  Adaptation adaptation = SplitFusion(layer, channels_last, method.traits(layer));
  if (!dense::AllFinite(weights.weight.values<float>().data(), weights.weight.elements())) {
    adaptation.kernel_input = DType::kFp32;
    return Adapted(PreparePlainConv(layer, weights), std::move(adaptation));
  }
  return Adapted(method.prepare(layer, weights, context), std::move(adaptation));
}

const float* CellUnder(const WindowGrid& grid, const float* x, int64_t row, int64_t column,
                       int64_t tap) {
  const int64_t down = grid.rows.Position(row, tap / grid.columns.taps);
  const int64_t across = grid.columns.Position(column, tap % grid.columns.taps);
  if (down < 0 || down >= grid.rows.size || across < 0 || across >= grid.columns.size)
    return nullptr;
  return x + (down * grid.columns.size + across) * grid.channels;
}

std::vector<float> BiasOrZeros(const Tensor* bias, int64_t channels) {
  if (bias == nullptr) return std::vector<float>(channels);
  const Tensor floats = Convert(*bias, DType::kFp32);
  return {floats.values<float>().begin(), floats.values<float>().end()};
}

}  // namespace kiln
