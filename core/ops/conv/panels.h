// The weights of a direct convolution as oneDNN packs them, and the primitives that multiply them
// by a tile of x.
//
// Each primitive is a 1-D convolution without padding or groups, whatever the layer: it sees
// neither the batch nor the sizes of x. oneDNN's own choice of layout for the weights changes with
// those sizes, and a model has room for only one.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/ops/conv/layer.h"
#include "core/ops/dnnl/primitive.h"

namespace kiln {

// How a layer is cut up. x has no say in it.
struct PanelSizes {
  static PanelSizes Of(const ConvLayer& layer);

  // The frames of a tile of x that makes `pixels` of y.
  int64_t Frames(int64_t pixels) const { return slide.Cells(pixels); }

  // The elements that make one pixel of y: the layer's depth, and at most one 0 after it.
  int64_t patch() const { return channels * slide.taps; }

  // Whether a tile is a stretch of x, over which the taps slide. Otherwise it holds a patch for
  // each pixel: all that one window covers in one group, gathered.
  bool sliding;
  // What the primitive sees.
  Slide slide;
  int64_t channels;
  // The outputs of a panel, and the panels of a group, of which the last is filled up with zeros.
  int64_t width;
  int64_t panels;
  // The pixels of a whole tile.
  int64_t pixels;
};

// Thread-safe.
class ConvPanels {
 public:
  ConvPanels(const ConvLayer& layer, const ConvWeights& weights, Context& context);

  // Bounds on what one holds, and on the scratchpad of one of its primitives.
  static size_t Bytes(const ConvLayer& layer);
  static size_t ScratchpadBytes(const PanelSizes& sizes);

  // From a tile [frames, channels] it makes [pixels, width], with the bias and PostOpsOf(). If the
  // layer has a residual, the destination must hold it.
  struct Multiplier {
    std::shared_ptr<const Primitive> primitive;
    int64_t pixels;
  };

  // For at least `pixels`, which is no more than a whole tile's.
  Multiplier For(int64_t pixels, Context& context) const;

  // Binds the weights and bias of `panel`, counting on through the groups.
  void Bind(int64_t panel, Execution& execution) const;

  const ConvLayer& layer() const { return layer_; }
  const PanelSizes& sizes() const { return sizes_; }

 private:
  dnnl::convolution_forward::primitive_desc Described(int64_t pixels) const;
  // For the fewest pixels, from `pixels` up, at which oneDNN takes the weights as they are packed.
  std::shared_ptr<const Primitive> Compiled(int64_t pixels, Context& context) const;

  const ConvLayer layer_;
  const PanelSizes sizes_;
  dnnl::memory::desc layout_;
  size_t panel_bytes_;
  Buffer weights_;
  std::vector<float> bias_;
};

// The first of 8, 12, 16, 24, 32, 48, ... that is at least `pixels`.
int64_t RoundUpTile(int64_t pixels);

}  // namespace kiln
