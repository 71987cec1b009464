// A convolution with few inputs or few outputs, where gathering each window's patch would take as
// long as multiplying it. A tile of x is staged in the cache once, with its padding and `before`,
// and its windows are multiplied where they lie. Nothing is compiled for any size.

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "core/ops/array/activations.h"
#include "core/ops/conv/adapter.h"
#include "core/ops/conv/layer.h"
#include "core/ops/conv/window_products.h"
#include "core/ops/conv/window_weights.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/activation.h"

namespace kiln {
namespace {

// With more of both, oneDNN is as fast. Only an image has to be gathered for it.
constexpr int64_t kMostNarrowSequenceChannels = 32;
constexpr int64_t kMostNarrowImageChannels = 64;
// So few weights stay in the L2 cache from tile to tile.
constexpr int64_t kMostNarrowWeights = 80 << 10;
// Beyond these, a tile would stage far more than it uses.
constexpr int64_t kMostNarrowHeight = 16;
constexpr int64_t kMostNarrowWidth = 128;
constexpr int64_t kMostNarrowStaged = 256 << 10;

// A row of x in a tile, or a tile of y, fills at most half the L1 cache.
constexpr int64_t kNarrowTileElements = 4 << 10;
// Each number of windows that MultiplyWindows() takes at once divides this one.
constexpr int64_t kNarrowWindowMultiple = 24;

// The outputs that are multiplied at once. So few that they would leave most of a vector idle are
// taken one by one, with the vectors along the inputs.
int64_t NarrowPanelWidth(const ConvLayer& layer) {
  return layer.outputs <= 4 && layer.inputs % kDotRun == 0 ? 1 : PanelColumnsFor(layer.outputs);
}

// The largest tile of a layer. A tile is part of one row of windows, or several whole rows, so its
// pixels are neighbours in y.
struct NarrowTile {
  explicit NarrowTile(const ConvLayer& layer)
      : pixels(Fitting(layer.outputs, 96, 768)),
        columns(std::min(pixels, Fitting(layer.inputs * layer.slides[1].stride, 24, 768))),
        rows(layer.axes == 1 ? 1 : 12),
        pitch(layer.slides[1].Cells(columns) * layer.inputs),
        staged(layer.slides[0].Cells(rows) * pitch) {}

  static int64_t Fitting(int64_t each, int64_t least, int64_t most) {
    return RoundUp(std::clamp(kNarrowTileElements / each, least, most), kNarrowWindowMultiple);
  }

  int64_t pixels;
  int64_t columns;
  int64_t rows;
  // The floats from one staged row of x to the next, and of them all.
  int64_t pitch;
  int64_t staged;
};

class NarrowKernel final : public Kernel {
 public:
  NarrowKernel(const ConvLayer& layer, const ConvWeights& weights);

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override;

 private:
  // Copies what the windows at `rows` and `columns` cover of the sample `x`.
  void Stage(const WindowGrid& grid, const float* x, Interval rows, Interval columns,
             float* to) const;
  // `residual` may be null.
  void Multiply(const float* staged, const int32_t* starts, int64_t pixels, const float* residual,
                float* y) const;

  const Slides slides_;
  const int64_t outputs_;
  const Rectifier before_;
  // The fusion's `after` is one of these two, and the other is the identity.
  const std::optional<Rectifier> rectifier_;
  const Activation activation_;
  const NarrowTile tile_;
  const int64_t width_;
  const WindowWeights weights_;
  std::vector<int32_t> offsets_;
};

NarrowKernel::NarrowKernel(const ConvLayer& layer, const ConvWeights& weights)
    : slides_(layer.slides),
      outputs_(layer.outputs),
      before_(*RectifierOf(layer.fusion.before())),
      rectifier_(RectifierOf(layer.fusion.after())),
      activation_(rectifier_ ? Activation{} : LoopActivation(layer.fusion.after())),
      tile_(layer),
      width_(NarrowPanelWidth(layer)),
      weights_(layer, weights, Multiples<int64_t>(layer.taps()), Multiples<int64_t>(outputs_),
               width_) {
  const auto& [down, across] = slides_;
  offsets_.reserve(layer.depth());
  for (int64_t i = 0; i < down.taps; ++i) {
    for (int64_t j = 0; j < across.taps; ++j) {
      AppendTap(i * down.dilation * tile_.pitch + j * across.dilation * layer.inputs, layer.inputs,
                offsets_);
    }
  }
}

void NarrowKernel::Stage(const WindowGrid& grid, const float* x, Interval rows, Interval columns,
                         float* to) const {
  const int64_t channels = grid.channels;
  const int64_t left = grid.columns.Position(columns.begin, 0);
  const int64_t count = grid.columns.Cells(columns.size());
  const Interval inside = {std::clamp<int64_t>(-left, 0, count),
                           std::clamp<int64_t>(grid.columns.size - left, 0, count)};
  for (int64_t i = 0; i < grid.rows.Cells(rows.size()); ++i, to += tile_.pitch) {
    const int64_t row = grid.rows.Position(rows.begin, 0) + i;
    if (row < 0 || row >= grid.rows.size || inside.empty()) {
      std::fill_n(to, count * channels, 0.0F);
      continue;
    }
    StageFrames(x + (row * grid.columns.size + left + inside.begin) * channels, channels, before_,
                inside, {to, count, channels, channels});
  }
}

void NarrowKernel::Multiply(const float* staged, const int32_t* starts, int64_t pixels,
                            const float* residual, float* y) const {
  const auto multiply = width_ == 1 ? DotWindows : MultiplyWindows;
  for (int64_t column = 0; column < outputs_; column += width_) {
    multiply({.rows = pixels,
              .depth = std::ssize(offsets_),
              .columns = std::min(width_, outputs_ - column),
              .x = staged,
              .starts = starts,
              .offsets = offsets_.data(),
              .weights = weights_.PanelAt(column),
              .weights_pitch = width_,
              .first = weights_.BiasAt(column),
              .first_pitch = 0,
              .y = y + column,
              .y_pitch = outputs_,
              .residual = residual != nullptr ? residual + column : nullptr,
              .after = rectifier_.value_or(Rectifier{})});
  }
  Activate(activation_, y, y, pixels * outputs_);
}

absl::Status NarrowKernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                               Context& context) const {
  const Tensor& x = inputs.at("x");
  const Tensor* residual = inputs.Find("residual");
  Tensor& y = outputs.at("y");
  const WindowGrid grid = WindowGrid::Of(slides_, x.shape(), y.shape());
  const int64_t width = std::min(grid.columns.windows, tile_.columns);
  const int64_t across = DivideUp(grid.columns.windows, width);
  const int64_t height = across > 1 ? 1 : std::min(tile_.pixels / width, tile_.rows);
  const int64_t down = DivideUp(grid.rows.windows, height);
  std::vector<int32_t> starts(height * width);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      starts[row * width + column] = static_cast<int32_t>(
          row * grid.rows.stride * tile_.pitch + column * grid.columns.stride * grid.channels);
    }
  }

  const double work = (std::ssize(offsets_) + kWorkPerElement) * y.elements();
  return SharePieces(grid.samples * down * across, work, context, [&](PieceQueue& queue) {
    const Buffer scratch =
        context.buffers.Allocate(grid.rows.Cells(height) * tile_.pitch * sizeof(float));
    auto* staged = reinterpret_cast<float*>(scratch.get());
    while (const std::optional<int64_t> piece = queue.Next()) {
      const int64_t sample = *piece / across / down;
      const Interval rows = Piece(*piece / across % down, height, grid.rows.windows);
      const Interval columns = Piece(*piece % across, width, grid.columns.windows);
      Stage(grid, x.values<float>().data() + sample * grid.sample_elements(), rows, columns,
            staged);
      const int64_t start =
          (sample * grid.pixels() + rows.begin * grid.columns.windows + columns.begin) * outputs_;
      Multiply(staged, starts.data(), rows.size() * columns.size(),
               residual != nullptr ? &residual->values<float>()[start] : nullptr,
               &y.mutable_values<float>()[start]);
    }
  });
}

ConvTraits NarrowTraits(const ConvLayer& layer) {
  const NarrowTile tile(layer);
  return {.applies_before = RectifierOf(layer.fusion.before()).has_value(),
          .applies_after = true,
          .scratch_bytes_per_thread = tile.staged * sizeof(float) + tile.pixels * sizeof(int32_t),
          .prepared_bytes = WindowWeights::Bytes(layer, layer.outputs, NarrowPanelWidth(layer)) +
                            layer.depth() * sizeof(int32_t)};
}

std::unique_ptr<Kernel> PrepareNarrow(const ConvLayer& layer, const ConvWeights& weights,
                                      Context& /*context*/) {
  return std::make_unique<NarrowKernel>(layer, weights);
}

}  // namespace

bool SuitsNarrow(const ConvLayer& layer) {
  const auto& [down, across] = layer.slides;
  const int64_t most_channels =
      layer.axes == 1 ? kMostNarrowSequenceChannels : kMostNarrowImageChannels;
  // One tap needs no gathering, so oneDNN reads x where it lies.
  return layer.precision == DType::kFp32 && layer.groups == 1 && layer.phases == 1 &&
         layer.taps() > 1 && std::min(layer.inputs, layer.outputs) <= most_channels &&
         layer.depth() * layer.outputs <= kMostNarrowWeights &&
         down.extent() <= kMostNarrowHeight && across.extent() <= kMostNarrowWidth &&
         down.stride <= down.taps && across.stride <= across.taps &&
         NarrowTile(layer).staged <= kMostNarrowStaged;
}

const ConvMethod kNarrowConv = {NarrowTraits, PrepareNarrow};

}  // namespace kiln
