// A 3 x 3 convolution by Winograd's F(2x2, 3x3), which makes a tile of 2 x 2 outputs with 16
// products where the definition takes 36. Inputs and weights are each transformed to 16 matrices,
// oneDNN multiplies them pair by pair, and the products are transformed to y.
//
// Transformed weights are 16 / 9 the size, so they are not kept: each block is made in the cache
// just before it is used. That also reads the least from memory. Only a layer of one block, which
// is small, keeps them.
//
// The transforms subtract pixels from each other, which makes a NaN of an infinity. So a tile that
// has met a value that is not finite is computed again by the definition.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "core/ops/conv/adapter.h"
#include "core/ops/conv/layer.h"
#include "core/ops/conv/window_products.h"
#include "core/ops/conv/window_weights.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/parallel.h"

namespace kiln {
namespace {

// With 64 channels, the three sets of matrices fit the L2 cache together.
constexpr int64_t kMostWinogradTiles = 56;
// Narrow matrices of so many rows nearly fit the L1 cache.
constexpr int64_t kNarrowWinogradTiles = 24;
// A matmul's size is mostly tables of descriptors.
constexpr size_t kPointMatmulBytes = 1 << 20;
constexpr size_t kPointScratchpadBytes = 64 << 10;

// The channels that are multiplied at once. One matrix of weights then stays in the L1 cache.
int64_t WinogradBlock(int64_t channels) {
  return channels <= 64 ? channels : channels % 64 == 0 ? 64 : 32;
}

// Whether its matrices are too narrow for oneDNN, and go to MultiplyWindows(). It is one block.
bool HasNarrowPoints(const ConvLayer& layer) {
  return layer.inputs % 32 != 0 || layer.outputs % 32 != 0;
}

// The extra cache line keeps the 16 matrices from competing for one set of the cache.
int64_t PointPitch(int64_t rows, int64_t width) { return rows * width + kFrameMultiple; }

bool KeepsTransformed(const ConvLayer& layer) {
  return layer.inputs == WinogradBlock(layer.inputs) &&
         layer.outputs == WinogradBlock(layer.outputs);
}

// The sizes of one multiplication.
struct PointProduct {
  int64_t tiles;
  int64_t inputs;
  int64_t outputs;

  int64_t input_floats() const { return kWinogradPoints * PointPitch(tiles, inputs); }
  int64_t weight_floats() const { return kWinogradPoints * PointPitch(inputs, outputs); }
  int64_t output_floats() const { return kWinogradPoints * PointPitch(tiles, outputs); }

  // One thread's: all the inputs of the tiles, a block of weights, its products, a pixel of zeros.
  int64_t ScratchFloats(int64_t channels) const {
    return channels / inputs * input_floats() + weight_floats() + output_floats() + channels;
  }
};

std::shared_ptr<const Primitive> PointMatmul(PointProduct sizes, bool adds, Context& context) {
  const auto compile = [&] {
    const auto matrices = [](int64_t rows, int64_t width) {
      return dnnl::memory::desc({kWinogradPoints, rows, width}, dnnl::memory::data_type::f32,
                                {PointPitch(rows, width), width, 1});
    };
    dnnl::post_ops post_ops;
    if (adds) post_ops.append_sum();
    dnnl::primitive_attr attributes = SharedAttributes();
    attributes.set_post_ops(post_ops);
    return Primitive(dnnl::matmul::primitive_desc(CpuEngine(), matrices(sizes.tiles, sizes.inputs),
                                                  matrices(sizes.inputs, sizes.outputs),
                                                  matrices(sizes.tiles, sizes.outputs), attributes),
                     kPointMatmulBytes);
  };
  return context.primitives.Get(
      {"winograd matmul", {sizes.tiles, sizes.inputs, sizes.outputs, int64_t{adds}}}, compile);
}

// The points at the corners of a tile. Between them they depend on all its 4 x 4 pixels. Each goes
// into one output alone, that at the same corner, with this sign.
struct CornerPoint {
  int64_t point;
  float sign;
};
constexpr std::array<CornerPoint, 4> kCornerPoints = {{{0, 1}, {3, -1}, {12, -1}, {15, 1}}};

// Whether the pixels behind these rows of `products` are all finite.
bool FromFinitePixels(const PointMatrices& products, Interval rows) {
  return std::ranges::all_of(kCornerPoints, [&](const CornerPoint& corner) {
    return dense::AllFinite(
        products.data + corner.point * products.pitch + rows.begin * products.width,
        rows.size() * products.width);
  });
}

// Replaces the products of each of `tiles` that fails that test with ones that transform to the
// sums of the definition. `x` is one sample, and `weights` [inputs, 3, 3, products.width].
void RedoSpoiledTiles(const WindowGrid& grid, Interval tiles, const float* x, const float* weights,
                      const PointMatrices& products) {
  if (FromFinitePixels(products, {0, tiles.size()})) return;
  const int64_t across = DivideUp(grid.columns.windows, 2);
  const int64_t width = products.width;
  for (int64_t row = 0; row < tiles.size(); ++row) {
    if (FromFinitePixels(products, {row, row + 1})) continue;
    const int64_t tile = tiles.begin + row;
    float* points = products.data + row * width;
    for (int64_t point = 0; point < kWinogradPoints; ++point) {
      std::fill_n(points + point * products.pitch, width, 0.0F);
    }
    for (int corner = 0; corner < 4; ++corner) {
      float* sums = points + kCornerPoints[corner].point * products.pitch;
      for (int64_t tap = 0; tap < 9; ++tap) {
        const float* cell =
            CellUnder(grid, x, tile / across * 2 + corner / 2, tile % across * 2 + corner % 2, tap);
        if (cell == nullptr) continue;
        if (width % (2 * dense::kVector) == 0) {
          dense::AddRowProduct(cell, grid.channels, weights + tap * width, 9 * width, sums, width);
          continue;
        }
        for (int64_t input = 0; input < grid.channels; ++input) {
          for (int64_t i = 0; i < width; ++i)
            sums[i] += cell[input] * weights[(9 * input + tap) * width + i];
        }
      }
      for (int64_t i = 0; i < width; ++i) sums[i] *= kCornerPoints[corner].sign;
    }
  }
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const ConvLayer& layer, const ConvWeights& weights);

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override;

 private:
  void MultiplyNarrow(const PointMatrices& points, int64_t tiles,
                      const PointMatrices& products) const;

  const Slides slides_;
  const Rectifier after_;
  const int64_t outputs_;
  // [blocks of outputs, inputs, 3, 3, outputs of a block].
  Tensor weights_;
  // Null unless the layer KeepsTransformed().
  Buffer transformed_;
  const std::vector<float> bias_;
  // Empty unless the layer HasNarrowPoints().
  std::vector<int32_t> starts_;
  std::vector<int32_t> offsets_;
};

WinogradKernel::WinogradKernel(const ConvLayer& layer, const ConvWeights& weights)
    : slides_(layer.slides),
      after_(*RectifierOf(layer.fusion.after())),
      outputs_(layer.outputs),
      weights_(Tensor::Allocate({DType::kFp32, {weights.weight.elements()}})),
      bias_(weights.bias) {
  const int64_t width = WinogradBlock(outputs_);
  const int64_t depth = layer.depth();
  float* to = weights_.mutable_values<float>().data();
  for (int64_t first = 0; first < outputs_; first += width) {
    const float* from = &weights.weight.values<float>()[first * depth];
    for (int64_t i = 0; i < depth; ++i) {
      for (int64_t output = 0; output < width; ++output) *to++ = from[output * depth + i];
    }
  }
  if (HasNarrowPoints(layer)) {
    starts_ = Multiples<int32_t>(kNarrowWinogradTiles, layer.inputs);
    offsets_ = Multiples<int32_t>(layer.inputs);
  }
  if (KeepsTransformed(layer)) {
    const int64_t pitch = PointPitch(layer.inputs, width);
    transformed_ = AllocateBuffer(kWinogradPoints * pitch * sizeof(float));
    ToWinogradWeights(weights_.values<float>().data(), layer.inputs,
                      {reinterpret_cast<float*>(transformed_.get()), width, pitch});
  }
}

void WinogradKernel::MultiplyNarrow(const PointMatrices& points, int64_t tiles,
                                    const PointMatrices& products) const {
  static constexpr std::array<float, kMostPanelColumns> kZeros = {};
  const auto* weights = reinterpret_cast<const float*>(transformed_.get());
  const int64_t width = PanelColumnsFor(outputs_);
  for (int64_t point = 0; point < kWinogradPoints; ++point) {
    for (int64_t column = 0; column < outputs_; column += width) {
      MultiplyWindows({.rows = tiles,
                       .depth = points.width,
                       .columns = std::min(width, outputs_ - column),
                       .x = points.data + point * points.pitch,
                       .starts = starts_.data(),
                       .offsets = offsets_.data(),
                       .weights = weights + point * PointPitch(points.width, outputs_) + column,
                       .weights_pitch = outputs_,
                       .first = kZeros.data(),
                       .first_pitch = 0,
                       .y = products.data + point * products.pitch + column,
                       .y_pitch = outputs_});
    }
  }
}

absl::Status WinogradKernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                                 Context& context) const {
  const Tensor& x = inputs.at("x");
  const Tensor* residual = inputs.Find("residual");
  Tensor& y = outputs.at("y");
  const WindowGrid grid = WindowGrid::Of(slides_, x.shape(), y.shape());
  const int64_t tiles = DivideUp(grid.rows.windows, 2) * DivideUp(grid.columns.windows, 2);
  const bool narrow = !starts_.empty();
  const int64_t runs = DivideUp(tiles, narrow ? kNarrowWinogradTiles : kMostWinogradTiles);
  const PointProduct sizes = {narrow ? kNarrowWinogradTiles : DivideUp(tiles, runs),
                              WinogradBlock(grid.channels), WinogradBlock(outputs_)};
  const int64_t input_blocks = grid.channels / sizes.inputs;
  const int64_t output_blocks = outputs_ / sizes.outputs;
  const auto first_matmul = narrow ? nullptr : PointMatmul(sizes, /*adds=*/false, context);
  const auto next_matmul = input_blocks > 1 ? PointMatmul(sizes, /*adds=*/true, context) : nullptr;

  const auto thread = [&](PieceQueue& queue) {
    Tensor scratch = context.buffers.Allocate({DType::kFp32, {sizes.ScratchFloats(grid.channels)}});
    const PointMatrices points = {scratch.mutable_values<float>().data(), sizes.inputs,
                                  PointPitch(sizes.tiles, sizes.inputs)};
    const PointMatrices weights = {points.data + input_blocks * sizes.input_floats(), sizes.outputs,
                                   PointPitch(sizes.inputs, sizes.outputs)};
    const PointMatrices products = {weights.data + sizes.weight_floats(), sizes.outputs,
                                    PointPitch(sizes.tiles, sizes.outputs)};
    float* zeros = products.data + sizes.output_floats();
    std::fill_n(zeros, grid.channels, 0.0F);
    std::optional<Execution> first;
    if (first_matmul != nullptr) first.emplace(*first_matmul, context.buffers);
    std::optional<Execution> next;
    if (next_matmul != nullptr) next.emplace(*next_matmul, context.buffers);

    int64_t loaded_run = -1;
    const float* loaded_weights = nullptr;
    while (const std::optional<int64_t> piece = queue.Next()) {
      const int64_t run = *piece / output_blocks;
      const int64_t output = *piece % output_blocks * sizes.outputs;
      const int64_t sample = run / runs;
      const Interval own = Piece(run % runs, sizes.tiles, tiles);
      const float* image = x.values<float>().data() + sample * grid.sample_elements();
      if (std::exchange(loaded_run, run) != run) {
        // The last run of a sample may be short. Its spare rows get tiles below the image, since
        // stale bytes could be slow subnormals.
        ToWinogradInputs(grid, narrow ? own : Interval{own.begin, own.begin + sizes.tiles}, image,
                         zeros, points);
      }
      if (narrow) MultiplyNarrow(points, own.size(), products);
      for (int64_t block = 0; !narrow && block < input_blocks; ++block) {
        const float* source = &weights_.values<float>()[9 * (output * grid.channels +
                                                             block * sizes.inputs * sizes.outputs)];
        if (transformed_ == nullptr && std::exchange(loaded_weights, source) != source) {
          ToWinogradWeights(source, sizes.inputs, weights);
        }
        (block == 0 ? *first : *next)
            .Bind(DNNL_ARG_SRC, points.data + block * sizes.input_floats())
            .Bind(DNNL_ARG_WEIGHTS, transformed_ != nullptr
                                        ? reinterpret_cast<float*>(transformed_.get())
                                        : weights.data)
            .Bind(DNNL_ARG_DST, products.data)
            .Run();
      }
      RedoSpoiledTiles(grid, own, image, &weights_.values<float>()[9 * output * grid.channels],
                       products);
      const int64_t start = sample * grid.pixels() * outputs_;
      const ConvFinish finish = {
          bias_.data(), residual != nullptr ? &residual->values<float>()[start] : nullptr, after_};
      FromWinogradProducts(grid, own, products, output, outputs_, finish,
                           &y.mutable_values<float>()[start]);
    }
  };
  return SharePieces(grid.samples * runs * output_blocks, 4.0 * y.elements() * grid.channels,
                     context, thread);
}

ConvTraits WinogradTraits(const ConvLayer& layer) {
  const PointProduct most = {kMostWinogradTiles, WinogradBlock(layer.inputs),
                             WinogradBlock(layer.outputs)};
  return {.applies_after = RectifierOf(layer.fusion.after()).has_value(),
          .scratch_bytes_per_thread =
              most.ScratchFloats(layer.inputs) * sizeof(float) + 2 * kPointScratchpadBytes,
          .prepared_bytes = (layer.outputs * (layer.depth() + 1) +
                             (KeepsTransformed(layer) ? most.weight_floats() : 0)) *
                            sizeof(float)};
}

std::unique_ptr<Kernel> PrepareWinograd(const ConvLayer& layer, const ConvWeights& weights,
                                        Context& /*context*/) {
  return std::make_unique<WinogradKernel>(layer, weights);
}

}  // namespace

bool SuitsWinograd(const ConvLayer& layer) {
  const auto plain = [](const Slide& slide) {
    return slide.taps == 3 && slide.stride == 1 && slide.dilation == 1;
  };
  // With fewer channels, the transforms would cost what they save.
  const auto whole_vectors = [](int64_t channels) {
    return channels >= 16 && channels <= 64 && channels % PanelColumnsFor(1) == 0;
  };
  return layer.precision == DType::kFp32 && layer.groups == 1 &&
         std::ranges::all_of(layer.slides, plain) &&
         (!HasNarrowPoints(layer) || (whole_vectors(layer.inputs) && whole_vectors(layer.outputs)));
}

const ConvMethod kWinogradConv = {WinogradTraits, PrepareWinograd};

}  // namespace kiln
