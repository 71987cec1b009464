// A 1-D convolution by Winograd's F(2, 2), which takes three products for two taps of two
// neighbouring outputs, where the definition takes four:
//
//   shared = (w0 + w1) * x1,   y0 = shared + w0 * (x0 - x1),   y1 = shared + w1 * (x2 - x1)
//
// A longer kernel is a sum of such pairs, and an odd last tap is multiplied as it is. Each output
// is made from its own window alone. With a dilation, the outputs that lie so far apart are a
// sequence of their own, which has none.
//
// y0 has the rounding error of w0 * x1, a product that the definition lacks. That is like the error
// of w1 * x1 unless w1 is far the smaller, so such a layer is multiplied by the definition.
//
// The sums of weights would take half as much memory again, so each panel's are made as it is used.
//
// The differences make a NaN of an infinity, and the products may overflow where the definition's
// do not. So a tile that has a value large enough for either is multiplied by the definition.

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/ops/array/activations.h"
#include "core/ops/conv/adapter.h"
#include "core/ops/conv/layer.h"
#include "core/ops/conv/window_products.h"
#include "core/ops/conv/window_weights.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/activation.h"
#include "core/ops/simd/transpose.h"

namespace kiln {
namespace {

// Pairs of taps times channels. Below this, the differences cost what the pairs save.
constexpr int64_t kLeastPairedSaving = 16;
// These bound the scratch memory, and the waste where a dilation leaves short sequences.
constexpr int64_t kMostPairedInputs = 2048;
constexpr int64_t kMostPairedDepth = 16 << 10;
constexpr int64_t kMostPairedTaps = 64;
constexpr int64_t kMostPairedDilation = 32;
constexpr int64_t kMostPairedPhases = 1024;

// So few weights stay in the L2 cache from tile to tile.
constexpr int64_t kMostCachedPairedWeights = 64 << 10;

// The rows of a channels-first tensor may all compete for one set of the cache.
constexpr int64_t kRowsReadAtOnce = 16;
constexpr int64_t kRowsWrittenAtOnce = 4;

// How a layer is cut up. x has no say in it.
//
// A piece of work is a tile of pixels and a block of channels. Channels-first, a block has each
// channel at all its phases, in columns [phase, channel], so that its sums are whole frames of y.
// Channels-last, every output counts as a channel.
struct PairedSizes {
  explicit PairedSizes(const ConvLayer& layer)
      : phases(layer.channels_first ? layer.phases : 1),
        channels(layer.outputs / phases),
        block(std::min(channels, std::clamp<int64_t>(512 / phases, 1, phases > 1 ? 32 : 64))),
        width(PanelColumnsFor(block * phases)),
        block_columns(RoundUp(block * phases, width)),
        // Windows a multiple of 4 KiB apart would compete for one set of the cache.
        pitch(layer.inputs + (layer.inputs % 128 == 0 ? kFrameMultiple : 0)),
        // A tile is long enough to repay the reading of the weights, unless it is enormous.
        pixels(RoundUp(std::clamp<int64_t>((128 << 10) / layer.inputs, 48, 288), 48)),
        staged(RoundUp((pixels + layer.taps()) * pitch, kFrameMultiple)),
        pair_depth(layer.taps() / 2 * layer.inputs) {}

  int64_t blocks() const { return DivideUp(channels, block); }
  // One thread's: the frames, their differences, sums of weights, shared sums, and a block's sums.
  int64_t ScratchFloats() const {
    return 2 * staged + (pair_depth + pixels / 2) * width + pixels * block_columns;
  }

  int64_t phases;
  int64_t channels;
  int64_t block;
  // The columns of a panel, and of a block's whole panels.
  int64_t width;
  int64_t block_columns;
  // The floats from one staged frame to the next.
  int64_t pitch;
  // The most in a tile, and room for the frames under them.
  int64_t pixels;
  int64_t staged;
  // The products in one shared sum.
  int64_t pair_depth;
};

// The first of each pair, the odd tap if there is one, and the second of each pair. Either output
// of a pair then takes one run of them.
std::vector<int64_t> PairedTapOrder(int64_t taps) {
  std::vector<int64_t> order = Multiples<int64_t>(DivideUp(taps, 2), 2);
  for (int64_t tap = 1; tap < taps; tap += 2) order.push_back(tap);
  return order;
}

std::vector<int64_t> PairedColumns(const PairedSizes& sizes) {
  std::vector<int64_t> outputs;
  for (int64_t block = 0; block < sizes.blocks(); ++block) {
    outputs.resize(block * sizes.block_columns, WindowWeights::kNoOutput);
    const Interval channels = Piece(block, sizes.block, sizes.channels);
    for (int64_t phase = 0; phase < sizes.phases; ++phase) {
      for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
        outputs.push_back(phase * sizes.channels + channel);
      }
    }
  }
  return outputs;
}

// Whether one tap of a pair is masked in any channel, or has far smaller weights across the layer.
bool HasLopsidedPair(const ConvLayer& layer, const ConvWeights& weights) {
  constexpr double kMostRatio = 64;
  const int64_t taps = layer.taps();
  const auto values = weights.weight.values<float>();
  std::vector<double> sizes(taps);
  for (size_t first = 0; first < values.size(); first += taps) {
    for (int64_t tap = 0; tap < taps; ++tap) sizes[tap] += std::abs(values[first + tap]);
    for (int64_t tap = 0; tap + 1 < taps; tap += 2) {
      if ((values[first + tap] == 0) != (values[first + tap + 1] == 0)) return true;
    }
  }
  for (int64_t tap = 0; tap + 1 < taps; tap += 2) {
    const auto [less, more] = std::minmax(sizes[tap], sizes[tap + 1]);
    if (more > kMostRatio * less) return true;
  }
  return false;
}

// The magnitude of x below which pairs are accurate, and none of their sums can overflow.
float PairedLimit(const ConvLayer& layer, const ConvWeights& weights) {
  if (HasLopsidedPair(layer, weights)) return 0;
  constexpr float kLargest = std::numeric_limits<float>::max();
  float largest = 1;
  for (const float weight : weights.weight.values<float>()) {
    if (std::abs(weight) > largest) [[unlikely]] {
      largest = std::abs(weight);
    }
  }
  return largest < kLargest / 2 ? kLargest / largest / (4.0F * layer.depth()) : 0;
}

class PairedKernel final : public Kernel {
 public:
  PairedKernel(const ConvLayer& layer, const ConvWeights& weights);

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override;

 private:
  class Worker;

  const ConvLayer layer_;
  const PairedSizes sizes_;
  const Rectifier before_;
  // The fusion's `after` is one of these two, and the other is the identity.
  const Rectifier rectifier_;
  const Activation activation_;
  const WindowWeights weights_;
  const float limit_;
  // Where each pair's frames start in a staged tile.
  const std::vector<int32_t> starts_;
  // From there, what the definition multiplies, and the shared sum, and each of the two outputs.
  std::vector<int32_t> plain_;
  std::vector<int32_t> shared_;
  std::vector<int32_t> even_;
  std::vector<int32_t> odd_;
};

PairedKernel::PairedKernel(const ConvLayer& layer, const ConvWeights& weights)
    : layer_(layer),
      sizes_(layer),
      before_(*RectifierOf(layer.fusion.before())),
      rectifier_(RectifierOf(layer.fusion.after()).value_or(Rectifier{})),
      activation_(RectifierOf(layer.fusion.after()) ? Activation{}
                                                    : LoopActivation(layer.fusion.after())),
      weights_(layer, weights, PairedTapOrder(layer.taps()), PairedColumns(sizes_), sizes_.width),
      limit_(PairedLimit(layer, weights)),
      starts_(Multiples<int32_t>(sizes_.pixels / 2, 2 * sizes_.pitch)) {
  const int64_t taps = layer.taps();
  for (const int64_t tap : PairedTapOrder(taps)) {
    const int64_t frame = tap * sizes_.pitch;
    AppendTap(frame, layer.inputs, plain_);
    if (tap % 2 == 1) {
      AppendTap(frame, layer.inputs, shared_);
      AppendTap(sizes_.staged + frame, layer.inputs, odd_);
    } else if (tap + 1 < taps) {
      AppendTap(sizes_.staged + frame, layer.inputs, even_);
    } else {
      AppendTap(frame, layer.inputs, even_);
      AppendTap(frame + sizes_.pitch, layer.inputs, odd_);
    }
  }
}

// One thread's buffers.
class PairedKernel::Worker {
 public:
  // One sample's tensors, and which of its pixels: `count` of them, a dilation apart.
  struct Tile {
    const float* x;
    const float* residual;
    float* y;
    int64_t first;
    int64_t count;
  };

  Worker(const PairedKernel& kernel, const WindowAxis& axis, int64_t y_elements, Context& context)
      : kernel_(kernel),
        layer_(kernel.layer_),
        sizes_(kernel.sizes_),
        axis_(axis),
        y_elements_(y_elements),

        scratch_(context.buffers.Allocate(sizes_.ScratchFloats() * sizeof(float))),
        frames_(reinterpret_cast<float*>(scratch_.get())),
        pair_weights_(frames_ + 2 * sizes_.staged),
        shared_(pair_weights_ + sizes_.pair_depth * sizes_.width),
        sums_(shared_ + sizes_.pixels / 2 * sizes_.width) {}

  void Stage(const Tile& tile);
  // For the tile that was last staged. Gives up once `queue` says so.
  void Compute(const Tile& tile, int64_t block, PieceQueue& queue);

 private:
  // `to` has the rows of all the tile's pixels, and says what becomes of their sums.
  void MultiplyPanel(int64_t column, WindowProduct to);
  void TransposeSums(const Tile& tile, Interval channels) const;
  void CopySums(const Tile& tile, Interval channels) const;

  const PairedKernel& kernel_;
  const ConvLayer& layer_;
  const PairedSizes& sizes_;
  const WindowAxis axis_;
  // Of one sample.
  const int64_t y_elements_;

  const Buffer scratch_;
  float* const frames_;
  float* const pair_weights_;
  float* const shared_;
  float* const sums_;
  // Whether the staged tile may be multiplied in pairs.
  bool in_range_ = false;
  // The panel of `pair_weights_`.
  const float* paired_panel_ = nullptr;
};

void PairedKernel::Worker::Stage(const Tile& tile) {
  const StagedFrames frames = {frames_, tile.count + axis_.taps - 1, layer_.inputs, sizes_.pitch};
  const int64_t origin = axis_.Position(tile.first, 0);
  const Interval inside = StepsInside({0, axis_.size}, origin, axis_.dilation, {0, frames.count});
  const int64_t first = origin + inside.begin * axis_.dilation;
  if (inside.empty()) {
    std::fill_n(frames_, frames.count * frames.pitch, 0.0F);
  } else if (layer_.channels_first) {
    float* to = frames_ + inside.begin * frames.pitch;
    for (int64_t input = 0; input < layer_.inputs; input += kRowsReadAtOnce) {
      Transpose(tile.x + input * axis_.size + first, axis_.size,
                std::min(kRowsReadAtOnce, layer_.inputs - input), inside.size(), to + input,
                frames.pitch);
    }
    StageFrames(to, frames.pitch, kernel_.before_, inside, frames);
  } else {
    StageFrames(tile.x + first * layer_.inputs, axis_.dilation * layer_.inputs, kernel_.before_,
                inside, frames);
  }
  in_range_ = SubtractNeighbours(frames, kernel_.limit_, frames_ + sizes_.staged);
}

void PairedKernel::Worker::MultiplyPanel(int64_t column, WindowProduct to) {
  const int64_t width = sizes_.width;
  const int64_t pixels = to.rows;
  const int64_t pitch = to.y_pitch;
  const float* panel = kernel_.weights_.PanelAt(column);
  to.rows = DivideUp(pixels, 2);
  to.x = frames_;
  to.starts = kernel_.starts_.data();
  to.weights = panel;
  to.weights_pitch = width;
  to.first = kernel_.weights_.BiasAt(column);
  to.y_pitch = 2 * pitch;
  const int64_t floats = layer_.depth() * width;
  // The first panel follows the last.
  Lookahead next(
      kernel_.weights_.PanelAt((column + width) % kernel_.weights_.columns()), floats, 1, 0,
      std::max<int64_t>(to.rows / kWindowsAtOnce, 1) * (layer_.depth() + sizes_.pair_depth));
  if (layer_.depth() * layer_.outputs > kMostCachedPairedWeights) to.lookahead = &next;
  const auto multiply = [](WindowProduct& product, const std::vector<int32_t>& offsets) {
    product.offsets = offsets.data();
    product.depth = std::ssize(offsets);
    MultiplyWindows(product);
  };
  const auto move_to_odd_pixels = [&] {
    to.rows = pixels / 2;
    to.y += pitch;
    if (to.residual != nullptr) to.residual += pitch;
  };

  if (!in_range_) {
    multiply(to, kernel_.plain_);
    if (pixels == 1) return;
    move_to_odd_pixels();
    to.x += sizes_.pitch;
    return multiply(to, kernel_.plain_);
  }

  const int64_t pair_floats = sizes_.pair_depth * width;
  if (std::exchange(paired_panel_, panel) != panel) {
    Rectify({}, panel, panel + floats - pair_floats, pair_weights_, pair_floats);
  }
  WindowProduct shared = to;
  shared.weights = pair_weights_;
  shared.y = shared_;
  shared.columns = shared.y_pitch = width;
  shared.residual = nullptr;
  shared.after = {};
  multiply(shared, kernel_.shared_);

  to.first = shared_;
  to.first_pitch = width;
  multiply(to, kernel_.even_);
  if (pixels == 1) return;
  move_to_odd_pixels();
  to.weights += pair_floats;

  multiply(to, kernel_.odd_);
}

void PairedKernel::Worker::Compute(const Tile& tile, int64_t block, PieceQueue& queue) {
  const Interval channels = Piece(block, sizes_.block, sizes_.channels);
  const int64_t columns = channels.size() * sizes_.phases;
  const int64_t pitch = axis_.dilation * layer_.outputs;
  const int64_t start = tile.first * layer_.outputs + channels.begin - layer_.skipped;
  const bool into_y = !layer_.channels_first && start >= 0 &&
                      start + (tile.count - 1) * pitch + columns <= y_elements_;
  // A residual comes before the activation, and so both may have to wait for CopySums().
  const bool activates = into_y || layer_.channels_first;
  float* const sums = into_y ? tile.y + start : sums_;
  const int64_t sums_pitch = into_y ? pitch : columns;
  for (int64_t column = 0; column < columns; column += sizes_.width) {
    if (column > 0 && !queue.Proceed()) return;
    const bool adds = into_y && tile.residual != nullptr;

    MultiplyPanel(block * sizes_.block_columns + column,
                  {.rows = tile.count,
                   .columns = std::min(sizes_.width, columns - column),
                   .y = sums + column,
                   .y_pitch = sums_pitch,
                   .residual = adds ? tile.residual + start + column : nullptr,
                   .after = activates ? kernel_.rectifier_ : Rectifier{}});
  }
  if (!activates) return CopySums(tile, channels);
  ActivateTile(kernel_.activation_, sums, tile.count, columns, sums_pitch);
  if (!into_y) TransposeSums(tile, channels);
}

void PairedKernel::Worker::TransposeSums(const Tile& tile, Interval channels) const {
  const int64_t length = y_elements_ / sizes_.channels;
  const int64_t first = tile.first * sizes_.phases - layer_.skipped / sizes_.channels;
  const Interval kept = {std::max<int64_t>(first, 0),
                         std::min(first + tile.count * sizes_.phases, length)};
  const int64_t width = channels.size();
  for (int64_t i = 0; i < width; i += kRowsWrittenAtOnce) {
    Transpose(sums_ + (kept.begin - first) * width + i, width, kept.size(),
              std::min(kRowsWrittenAtOnce, width - i),
              tile.y + (channels.begin + i) * length + kept.begin, length);
  }
}

void PairedKernel::Worker::CopySums(const Tile& tile, Interval channels) const {
  for (int64_t i = 0; i < tile.count; ++i) {
    const int64_t start =
        (tile.first + i * axis_.dilation) * layer_.outputs + channels.begin - layer_.skipped;
    const Interval kept = {std::max<int64_t>(start, 0),
                           std::min(start + channels.size(), y_elements_)};
    if (kept.empty()) continue;
    float* y = tile.y + kept.begin;
    Rectify(kernel_.rectifier_, sums_ + i * channels.size() + (kept.begin - start),
            tile.residual != nullptr ? tile.residual + kept.begin : nullptr, y, kept.size());
    Activate(kernel_.activation_, y, y, kept.size());
  }
}

absl::Status PairedKernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                               Context& context) const {
  const Tensor& x = inputs.at("x");
  const Tensor* residual = inputs.Find("residual");
  Tensor& y = outputs.at("y");
  const int64_t samples = y.shape()[0];
  const int64_t y_elements = y.elements() / samples;
  const int64_t frames = x.shape()[layer_.channels_first ? 2 : 1];
  const WindowAxis axis = {layer_.slides[1].PaddedFor(frames), frames,
                           DivideUp(layer_.skipped + y_elements, layer_.outputs)};
  const int64_t sequences = std::min(axis.dilation, axis.windows);
  const int64_t longest = DivideUp(axis.windows, axis.dilation);
  const int64_t tile_size =
      RoundUp(DivideUp(longest, DivideUp(longest, sizes_.pixels)), 2 * kWindowsAtOnce);
  const int64_t tiles = DivideUp(longest, tile_size);
  const int64_t blocks = sizes_.blocks();

  const auto thread = [&](PieceQueue& queue) {
    Worker worker(*this, axis, y_elements, context);
    int64_t staged = -1;
    // Pieces are counted by sample, then tile, sequence and block.
    while (const std::optional<int64_t> piece = queue.Next()) {
      const int64_t index = *piece / blocks;
      const int64_t sample = index / sequences / tiles;
      const int64_t sequence = index % sequences;
      const Interval pixels = Piece(index / sequences % tiles, tile_size,
                                    DivideUp(axis.windows - sequence, axis.dilation));
      if (pixels.empty()) continue;
      const Worker::Tile tile = {.x = x.values<float>().data() + sample * frames * layer_.inputs,
                                 .residual = residual != nullptr
                                                 ? &residual->values<float>()[sample * y_elements]
                                                 : nullptr,
                                 .y = &y.mutable_values<float>()[sample * y_elements],
                                 .first = sequence + pixels.begin * axis.dilation,
                                 .count = pixels.size()};
      if (std::exchange(staged, index) != index) worker.Stage(tile);
      worker.Compute(tile, *piece % blocks, queue);
    }
  };
  return SharePieces(samples * tiles * sequences * blocks,
                     (layer_.depth() + kWorkPerElement) * y.elements(), context, thread);
}

ConvTraits PairedTraits(const ConvLayer& layer) {
  const PairedSizes sizes(layer);
  // The four tables of offsets hold under three times the depth, and a vector may double that.
  const size_t tables = (6 * layer.depth() + sizes.pixels) * sizeof(int32_t);
  return {
      .applies_before = RectifierOf(layer.fusion.before()).has_value(),
      .applies_after = true,
      .scratch_bytes_per_thread = sizes.ScratchFloats() * sizeof(float),
      .prepared_bytes =
          WindowWeights::Bytes(layer, sizes.blocks() * sizes.block_columns, sizes.width) + tables};
}

std::unique_ptr<Kernel> PreparePaired(const ConvLayer& layer, const ConvWeights& weights,
                                      Context& /*context*/) {
  return std::make_unique<PairedKernel>(layer, weights);
}

}  // namespace

bool SuitsPaired(const ConvLayer& layer) {
  const Slide& along = layer.slides[1];
  return layer.precision == DType::kFp32 && layer.axes == 1 && layer.groups == 1 &&
         along.stride == 1 && along.taps <= kMostPairedTaps &&
         along.dilation <= kMostPairedDilation && layer.inputs <= kMostPairedInputs &&
         layer.depth() <= kMostPairedDepth && layer.phases <= kMostPairedPhases &&
         layer.inputs >= 8 &&
         along.taps / 2 * std::min(layer.inputs, layer.outputs) >= kLeastPairedSaving;
}

bool PairedTakesChannelsFirst(const ConvLayer& layer) {
  return layer.slides[1].dilation == 1 && !layer.fusion.residual();
}

const ConvMethod kPairedConv = {PairedTraits, PreparePaired};

}  // namespace kiln
