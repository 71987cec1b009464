// A convolution apart from the sizes of x, and the ways of running one.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/ops/conv/window.h"
#include "core/ops/conv/window_loops.h"
#include "core/ops/op.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln {

// No size is 0.
struct ConvLayer {
  // 1 or 2.
  int axes;
  int64_t groups;
  // The channels of one group.
  int64_t inputs;
  int64_t outputs;
  Slides slides;
  // The type in which it multiplies: FP32 or BF16.
  DType precision = DType::kFp32;
  v1::Fusion fusion = {};
  // The elements cut from the start of each sample of y, whose size alone then tells where it ends.
  // Only a transposed convolution has any.
  int64_t skipped = 0;
  // Whether its padding is zeros, which make a NaN of an infinite weight. That of a transposed
  // convolution stands for products that the formula does not have.
  bool pads_with_zeros = true;
  // The frames of y that one pixel holds, each with its share of the outputs. Only a transposed
  // convolution has more than one.
  int64_t phases = 1;
  // Whether the kernel takes its tensors channels-first. The choice of a method sets it.
  bool channels_first = false;

  int64_t taps() const { return slides[0].taps * slides[1].taps; }
  // The products in one element of y.
  int64_t depth() const { return taps() * inputs; }
};

// FP32 and aligned.
struct ConvWeights {
  // [groups * outputs, inputs, taps].
  Tensor weight;
  // [groups * outputs].
  std::vector<float> bias;
};

// What a method's kernel does and takes, for one layer.
struct ConvTraits {
  // Whether it applies that activation of the fusion itself. All add the residual.
  bool applies_before = false;
  bool applies_after = false;
  size_t scratch_bytes_per_thread = 0;
  size_t prepared_bytes = 0;
};

// Its kernel takes x in the layer's precision, and the residual and y, which may be one buffer, in
// FP32. The layer given to `prepare` has only the activations that it applies.
struct ConvMethod {
  ConvTraits (*traits)(const ConvLayer& layer);
  std::unique_ptr<Kernel> (*prepare)(const ConvLayer& layer, const ConvWeights& weights,
                                     Context& context);
};

// For any layer.
extern const ConvMethod kDirectConv;

// For FP32 and groups of one input and one output.
extern const ConvMethod kDepthwiseConv;

// For the layers that SuitsWinograd().
extern const ConvMethod kWinogradConv;
bool SuitsWinograd(const ConvLayer& layer);

// For the layers that SuitsPaired(). It alone may take channels-first tensors.
extern const ConvMethod kPairedConv;
bool SuitsPaired(const ConvLayer& layer);
bool PairedTakesChannelsFirst(const ConvLayer& layer);

// For the layers that SuitsNarrow().
extern const ConvMethod kNarrowConv;
bool SuitsNarrow(const ConvLayer& layer);

// For weights that are not all finite, in the place of any method and within what that one
// outlines. It takes x in FP32, and a `before` that is a rectifier.
std::unique_ptr<Kernel> PreparePlainConv(const ConvLayer& layer, const ConvWeights& weights);

// Adds to `outline`, which has y, what the best method for `layer` needs. `x` and `y` are the sizes
// that are known.
void OutlineConv(const ConvLayer& layer, bool channels_last, const TensorSpec& x,
                 const TensorSpec& y, Outline& outline);

// That method's kernel, for tensors of any type in the layout given.
std::unique_ptr<Kernel> PrepareConv(ConvLayer layer, bool channels_last, const ConvWeights& weights,
                                    Context& context);

// The channels of the sample `x` under one tap of the window at `row` and `column`, or null for
// padding. Taps are counted row by row.
const float* CellUnder(const WindowGrid& grid, const float* x, int64_t row, int64_t column,
                       int64_t tap);

// `bias`, of any float type, as `channels` floats; zeros if it is null.
std::vector<float> BiasOrZeros(const Tensor* bias, int64_t channels);

}  // namespace kiln
