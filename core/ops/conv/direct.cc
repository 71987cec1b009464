// Any convolution, a tile of pixels and a panel of outputs at a time. A tile of x is staged in the
// cache, with its padding and `before`; oneDNN multiplies it, and adds the bias and the residual;
// `after` follows while the sums are in the cache. Where it can, oneDNN reads x and writes y as
// they lie.

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "core/ops/conv/adapter.h"
#include "core/ops/conv/panels.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/activation.h"

namespace kiln {
namespace {

// A sequence's last tile is no shorter than this part of it. Long sequences, which a little waste
// does not slow, then all share a primitive or two.
constexpr int64_t kLeastTailFraction = 32;

// Patches are gathered a tap at a time, so as many as stay in the L1 cache meanwhile.
constexpr int64_t kGatheredBytes = 16 << 10;

// One run. Threads share it.
struct DirectRun {
  const ConvPanels& panels;
  WindowGrid grid;
  const std::byte* x;
  const float* residual;
  float* y;
  // The elements of one sample of y.
  int64_t y_elements;
  // For the last tile of a sample, and for the others.
  ConvPanels::Multiplier last;
  ConvPanels::Multiplier whole;
};

// One thread's buffers and primitives.
class DirectWorker {
 public:
  DirectWorker(const DirectRun& run, Context& context)
      : run_(run),
        grid_(run.grid),
        layer_(run.panels.layer()),
        sizes_(run.panels.sizes()),
        before_(*RectifierOf(layer_.fusion.before())),
        after_(AfterPostOps(layer_.fusion)),
        element_(ElementSize(layer_.precision)),
        context_(context) {}

  static size_t Bytes(const PanelSizes& sizes) {
    return (sizes.Frames(sizes.pixels) * sizes.channels + sizes.pixels * sizes.width) *
               sizeof(float) +
           2 * ConvPanels::ScratchpadBytes(sizes);
  }

  // Pieces are counted by sample, then tile, group and panel.
  void Compute(int64_t piece);

 private:
  // Each returns a tile that makes `rows` pixels, the first of them `pixels`.
  const std::byte* Stretch(const std::byte* x, Interval pixels, int64_t rows);
  const std::byte* Patches(const std::byte* x, int64_t group, Interval pixels, int64_t rows);
  void Gather(const std::byte* x, int64_t row, Interval columns, std::byte* to) const;

  // Calls `copy(in y, in the products, count)` for what `panel` makes of `pixels`.
  template <typename Copy>
  void ForEachOutputRun(int64_t panel, Interval pixels, Copy copy) const;

  std::byte* Staging();
  float* Products();

  const DirectRun& run_;
  const WindowGrid& grid_;
  const ConvLayer& layer_;
  const PanelSizes& sizes_;
  const Rectifier before_;
  const Activation after_;
  const int64_t element_;
  Context& context_;
  std::optional<Execution> whole_;
  std::optional<Execution> last_;
  Buffer staging_;
  Buffer products_;
  // The tile that was last made ready, which all the panels of a group multiply.
  int64_t tile_index_ = -1;
  const std::byte* tile_ = nullptr;
};

std::byte* DirectWorker::Staging() {
  if (staging_ == nullptr) {
    const size_t bytes = sizes_.Frames(run_.whole.pixels) * sizes_.channels * element_;
    staging_ = context_.buffers.Allocate(bytes);
    // Gathering leaves alone the 0 at the end of a patch.
    if (sizes_.patch() > layer_.depth()) std::memset(staging_.get(), 0, bytes);
  }
  return staging_.get();
}

float* DirectWorker::Products() {
  if (products_ == nullptr) {
    const size_t bytes = run_.whole.pixels * sizes_.width * sizeof(float);
    products_ = context_.buffers.Allocate(bytes);
    // Spare rows are added to as well, and stale bytes could be slow subnormals.
    if (run_.residual != nullptr) std::memset(products_.get(), 0, bytes);
  }
  return reinterpret_cast<float*>(products_.get());
}

const std::byte* DirectWorker::Stretch(const std::byte* x, Interval pixels, int64_t rows) {
  const int64_t frame = sizes_.channels * element_;
  const int64_t first = grid_.columns.Position(pixels.begin, 0);
  const int64_t count = sizes_.Frames(rows);
  const Interval inside = {std::clamp<int64_t>(-first, 0, count),
                           std::clamp<int64_t>(grid_.columns.size - first, 0, count)};
  if (inside.size() == count && before_.identity()) return x + first * frame;

  std::byte* tile = Staging();
  std::memset(tile, 0, inside.begin * frame);
  std::memset(tile + inside.end * frame, 0, (count - inside.end) * frame);
  if (inside.empty()) return tile;
  const std::byte* from = x + (first + inside.begin) * frame;
  std::byte* to = tile + inside.begin * frame;
  if (before_.identity()) {
    std::memcpy(to, from, inside.size() * frame);
  } else {
    Rectify(before_, reinterpret_cast<const float*>(from), nullptr, reinterpret_cast<float*>(to),
            inside.size() * sizes_.channels);
  }
  return tile;
}

// Writes the patches of `columns` in one row of windows. All must meet the padding alike.
void DirectWorker::Gather(const std::byte* x, int64_t row, Interval columns, std::byte* to) const {
  const WindowAxis& across = grid_.columns;
  const int64_t pixel = grid_.channels * element_;
  const int64_t tap = layer_.inputs * element_;
  const int64_t patch = sizes_.patch() * element_;
  const Interval row_taps = grid_.rows.TapsInside(row);
  const Interval taps = across.TapsInside(columns.begin);
  if (row_taps.size() * taps.size() < layer_.taps()) std::memset(to, 0, columns.size() * patch);
  const int64_t together = across.dilation == 1 && tap == pixel ? taps.size() : 1;
  const int64_t pitch = columns.size() > 1 ? across.stride * pixel : 0;
  for (int64_t i = row_taps.begin; i < row_taps.end; ++i) {
    const std::byte* cells = x + grid_.rows.Position(row, i) * across.size * pixel;
    for (int64_t j = taps.begin; j < taps.end; j += together) {
      CopyRuns(cells + across.Position(columns.begin, j) * pixel, pitch,
               to + (i * across.taps + j) * tap, patch, together * tap, columns.size());
    }
  }
}

const std::byte* DirectWorker::Patches(const std::byte* x, int64_t group, Interval pixels,
                                       int64_t rows) {
  const WindowAxis& across = grid_.columns;
  const int64_t patch = sizes_.patch() * element_;
  const int64_t most = std::max<int64_t>(kGatheredBytes / patch, 1);
  const Interval inner = across.Inner();
  std::byte* tile = Staging();
  for (int64_t done = 0; done < pixels.size();) {
    const int64_t row = (pixels.begin + done) / across.windows;
    const int64_t column = (pixels.begin + done) % across.windows;
    const int64_t count = column >= inner.begin && column < inner.end
                              ? std::min({most, inner.end - column, pixels.size() - done})
                              : 1;
    Gather(x + group * layer_.inputs * element_, row, {column, column + count},
           tile + done * patch);
    done += count;
  }
  std::memset(tile + pixels.size() * patch, 0, (rows - pixels.size()) * patch);
  return tile;
}

template <typename Copy>
void DirectWorker::ForEachOutputRun(int64_t panel, Interval pixels, Copy copy) const {
  const int64_t channels = layer_.groups * layer_.outputs;
  const Interval outputs = Piece(panel % sizes_.panels, sizes_.width, layer_.outputs);
  const int64_t first = panel / sizes_.panels * layer_.outputs + outputs.begin - layer_.skipped;
  const int64_t together = sizes_.width == channels ? pixels.size() : 1;
  for (int64_t i = 0; i < pixels.size(); i += together) {
    const int64_t start = (pixels.begin + i) * channels + first;
    const Interval kept = {std::max<int64_t>(start, 0),
                           std::min(start + together * outputs.size(), run_.y_elements)};
    if (!kept.empty()) copy(kept.begin, i * sizes_.width + kept.begin - start, kept.size());
  }
}

void DirectWorker::Compute(int64_t piece) {
  const int64_t panels = layer_.groups * sizes_.panels;
  const int64_t tiles = DivideUp(grid_.pixels(), run_.whole.pixels);
  const int64_t panel = piece % panels;
  const int64_t sample = piece / panels / tiles;
  const Interval pixels = Piece(piece / panels % tiles, run_.whole.pixels, grid_.pixels());
  const bool last = pixels.end == grid_.pixels() && run_.last.pixels != run_.whole.pixels;
  const ConvPanels::Multiplier& multiplier = last ? run_.last : run_.whole;

  if (const int64_t index = piece / sizes_.panels; std::exchange(tile_index_, index) != index) {
    const std::byte* x = run_.x + sample * grid_.sample_elements() * element_;
    const bool pointwise = layer_.groups == 1 && layer_.taps() == 1 && grid_.rows.size == 1 &&
                           grid_.rows.windows == 1 && grid_.rows.before == 0 &&
                           grid_.columns.stride == 1 && sizes_.channels == layer_.inputs;
    tile_ = sizes_.sliding || pointwise
                ? Stretch(x, pixels, multiplier.pixels)
                : Patches(x, panel / sizes_.panels, pixels, multiplier.pixels);
  }

  float* y = run_.y + sample * run_.y_elements;
  const int64_t start = pixels.begin * sizes_.width - layer_.skipped;
  const bool into_y =
      panels == 1 && start >= 0 && start + multiplier.pixels * sizes_.width <= run_.y_elements;
  float* products = into_y ? y + start : Products();
  if (run_.residual != nullptr && (!into_y || run_.residual != run_.y)) {
    const float* residual = run_.residual + sample * run_.y_elements;
    ForEachOutputRun(panel, pixels, [&](int64_t in_y, int64_t at, int64_t count) {
      std::copy_n(residual + in_y, count, products + at);
    });
  }
  std::optional<Execution>& execution = last ? last_ : whole_;
  if (!execution.has_value()) execution.emplace(*multiplier.primitive, context_.buffers);
  run_.panels.Bind(panel, *execution);
  execution->Bind(DNNL_ARG_SRC, tile_).Bind(DNNL_ARG_DST, products).Run();
  Activate(after_, products, products, pixels.size() * sizes_.width);
  if (into_y) return;
  ForEachOutputRun(panel, pixels, [&](int64_t in_y, int64_t at, int64_t count) {
    std::copy_n(products + at, count, y + in_y);
  });
}

// Whether each pixel of y is made from the same pixel of x alone.
bool KeepsPixels(const WindowAxis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.windows == axis.size;
}

class DirectKernel final : public Kernel {
 public:
  DirectKernel(const ConvLayer& layer, const ConvWeights& weights, Context& context)
      : panels_(layer, weights, context) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override;

 private:
  void ChooseTiles(DirectRun& run, Context& context) const;

  const ConvPanels panels_;
};

void DirectKernel::ChooseTiles(DirectRun& run, Context& context) const {
  const int64_t pixels = run.grid.pixels();
  const int64_t most = panels_.sizes().pixels;
  if (panels_.layer().axes == 2) {
    // Images come in few sizes, and small ones cannot afford spare rows.
    run.whole = run.last = panels_.For(DivideUp(pixels, DivideUp(pixels, most)), context);
    return;
  }
  const int64_t tail = std::max((pixels - 1) % most + 1, pixels / kLeastTailFraction);
  run.last = panels_.For(std::min(RoundUpTile(tail), most), context);
  run.whole = pixels > most ? panels_.For(most, context) : run.last;
}

absl::Status DirectKernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                               Context& context) const {
  const ConvLayer& layer = panels_.layer();
  const Tensor& x = inputs.at("x");
  const Tensor* residual = inputs.Find("residual");
  Tensor& y = outputs.at("y");
  DirectRun run = {.panels = panels_,
                   .grid = WindowGrid::Of(layer.slides, x.shape(), y.shape()),
                   .x = x.buffer().get(),
                   .residual = residual != nullptr ? residual->values<float>().data() : nullptr,
                   .y = y.mutable_values<float>().data(),
                   .y_elements = y.elements() / y.shape()[0]};
  WindowGrid& grid = run.grid;
  if (layer.axes == 1) {
    grid.columns.windows = DivideUp(layer.skipped + run.y_elements, layer.groups * layer.outputs);
  } else if (KeepsPixels(grid.rows) && KeepsPixels(grid.columns)) {
    // As one long row, it needs no gathering.
    grid.columns.size = grid.columns.windows = grid.pixels();
    grid.rows = {};
  }
  ChooseTiles(run, context);

  const int64_t pieces = grid.samples * DivideUp(grid.pixels(), run.whole.pixels) * layer.groups *
                         panels_.sizes().panels;
  const double work = (layer.depth() + kWorkPerElement) * y.elements();
  return SharePieces(pieces, work, context, [&](PieceQueue& queue) {
    DirectWorker worker(run, context);
    while (const std::optional<int64_t> piece = queue.Next()) worker.Compute(*piece);
  });
}

ConvTraits DirectTraits(const ConvLayer& layer) {
  const PanelSizes sizes = PanelSizes::Of(layer);
  // Patches hold each element many times, so it is cheaper to activate x before they are gathered.
  return {.applies_before = sizes.sliding && layer.precision == DType::kFp32 &&
                            RectifierOf(layer.fusion.before()).has_value(),
          .applies_after = true,
          .scratch_bytes_per_thread = DirectWorker::Bytes(sizes),
          .prepared_bytes = ConvPanels::Bytes(layer)};
}

std::unique_ptr<Kernel> PrepareDirect(const ConvLayer& layer, const ConvWeights& weights,
                                      Context& context) {
  return std::make_unique<DirectKernel>(layer, weights, context);
}

}  // namespace

const ConvMethod kDirectConv = {DirectTraits, PrepareDirect};

}  // namespace kiln
