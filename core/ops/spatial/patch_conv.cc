#include "core/ops/spatial/patch_conv.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/array/activations.h"
#include "core/ops/conv/layer.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/linear/layer.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::spatial {
namespace {

using dense::BoundedProduct;
using dense::FloatsOf;
using dense::LinearLayer;
using dense::MutableFloats;

// A group's matrix. Of its two sides, the one that has the taps is ordered [taps, channels].
struct MatrixSizes {
  explicit MatrixSizes(const PatchConv& conv)
      : depth(conv.inputs * (conv.transposed ? 1 : conv.taps())),
        width(conv.outputs * (conv.transposed ? conv.taps() : 1)),
        block(std::clamp<int64_t>((1 << 19) / (depth + width) / 128 * 128, 16, 1024)) {}

  int64_t depth;
  int64_t width;
  // The windows that are multiplied at a time.
  int64_t block;
};

v1::Fusion PrecisionAlone(const v1::Fusion& fusion) {
  v1::Fusion alone;
  alone.set_precision(fusion.precision());
  return alone;
}

// Where the elements of x or y lie.
struct CellGrid {
  CellGrid(const Shape& shape, bool channels_last)
      : samples(shape[0]), channels(channels_last ? shape.back() : shape[1]) {
    const auto* end = shape.end() - (channels_last ? 1 : 0);
    std::copy_backward(end - (shape.size() - 2), end, sizes.end());
    cells = sizes[0] * sizes[1] * sizes[2];
    cell_step = channels_last ? channels : 1;
    channel_step = channels_last ? 1 : cells;
  }

  int64_t Offset(int64_t sample, int64_t cell, int64_t channel) const {
    return sample * cells * channels + cell * cell_step + channel * channel_step;
  }

  int64_t samples;
  int64_t channels;
  std::array<int64_t, 3> sizes = {1, 1, 1};
  int64_t cells;
  int64_t cell_step;
  int64_t channel_step;
};

class PatchKernel final : public dense::Fp32Kernel {
 public:
  PatchKernel(PatchConv conv, std::vector<LinearLayer> layers, std::vector<float> bias)
      : conv_(std::move(conv)), sizes_(conv_), layers_(std::move(layers)), bias_(std::move(bias)) {}

 private:
  // The tensor whose cells are the windows, the one on which their taps lie, and how they do.
  struct Geometry {
    CellGrid windows;
    CellGrid tapped;
    std::array<PatchAxis, 3> axes;
  };

  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    if (auto warning = PrecisionWarning(RequestedPrecision(conv_.fusion))) {
      context.warnings.push_back(*std::move(warning));
    }
    Tensor x = inputs.at("x");
    if (const Activation before = LoopActivation(conv_.fusion.before());
        before.kind != Activation::kIdentity) {
      x = context.buffers.Allocate(x.spec());
      Activate(before, FloatsOf(inputs, "x"), MutableFloats(x), x.elements());
    }
    Tensor& y = outputs.at("y");
    const CellGrid from(x.shape(), conv_.channels_last);
    const CellGrid to(y.shape(), conv_.channels_last);
    Geometry geometry = {conv_.transposed ? from : to, conv_.transposed ? to : from, conv_.axes};
    for (int i = 0; i < 3; ++i) {
      PatchAxis& axis = geometry.axes[i];
      if (axis.same) axis.before = axis.SamePadding(from.sizes[i]) / 2;
    }
    Begin(to, FloatsOf(inputs, "residual"), MutableFloats(y));

    const int64_t count = geometry.windows.samples * geometry.windows.cells;
    const int64_t block = std::min(sizes_.block, count);
    Tensor rows = context.buffers.Allocate({DType::kFp32, {block, sizes_.depth}});
    Tensor products = context.buffers.Allocate({DType::kFp32, {block, sizes_.width}});
    for (int64_t first = 0; first < count; first += block) {
      const Interval windows = {first, std::min(first + block, count)};
      for (int64_t group = 0; group < conv_.groups; ++group) {
        Gather(geometry, windows, MutableFloats(x) + group * conv_.inputs * from.channel_step,
               MutableFloats(rows), context.threads);
        // A linear layer asks `context.proceed` each time it runs.
        ABSL_RETURN_IF_ERROR(layers_[group].Run(MutableFloats(rows), windows.size(), nullptr,
                                                MutableFloats(products), context));
        Scatter(geometry, windows, MutableFloats(products),
                MutableFloats(y) + group * conv_.outputs * to.channel_step);
      }
    }
    Activate(LoopActivation(conv_.fusion.after()), MutableFloats(y), MutableFloats(y),
             y.elements());
    return absl::OkStatus();
  }

  // Sets y to the bias and the residual.
  void Begin(const CellGrid& grid, const float* residual, float* y) const {
    const int64_t count = grid.samples * grid.cells * grid.channels;
    for (int64_t at = 0; at < count;) {
      if (grid.channel_step == 1) {
        at = std::ranges::copy(bias_, y + at).out - y;
        continue;
      }
      for (const float bias : bias_) at = std::fill_n(y + at, grid.cells, bias) - y;
    }
    for (int64_t i = 0; residual != nullptr && i < count; ++i) y[i] += residual[i];
  }

  // Calls `visit` with the offset of each cell that a window has in one of the tensors, or with
  // nothing for padding. It has one cell in `geometry.windows`, and one for each tap in the other.
  template <typename Visit>
  static void ForEachCell(const Geometry& geometry, int64_t window, bool tapped, Visit visit) {
    const int64_t sample = window / geometry.windows.cells;
    int64_t rest = window % geometry.windows.cells;
    if (!tapped) return visit(std::optional(geometry.windows.Offset(sample, rest, 0)));
    const auto& [axes, sizes] = std::pair(geometry.axes, geometry.tapped.sizes);
    std::array<int64_t, 3> corner;
    for (int i = 2; i >= 0; rest /= geometry.windows.sizes[i--]) {
      corner[i] = rest % geometry.windows.sizes[i] * axes[i].stride - axes[i].before;
    }
    const auto inside = [](int64_t index, int64_t size) { return index >= 0 && index < size; };
    for (int64_t i = 0, d = corner[0]; i < axes[0].taps; ++i, d += axes[0].dilation) {
      for (int64_t j = 0, h = corner[1]; j < axes[1].taps; ++j, h += axes[1].dilation) {
        for (int64_t k = 0, w = corner[2]; k < axes[2].taps; ++k, w += axes[2].dilation) {
          visit(inside(d, sizes[0]) && inside(h, sizes[1]) && inside(w, sizes[2])
                    ? std::optional(
                          geometry.tapped.Offset(sample, (d * sizes[1] + h) * sizes[2] + w, 0))
                    : std::nullopt);
        }
      }
    }
  }

  void Gather(const Geometry& geometry, Interval windows, const float* x, float* rows,
              int threads) const {
    const int64_t step = (conv_.transposed ? geometry.windows : geometry.tapped).channel_step;
    const int64_t count = conv_.inputs;
    threads = ThreadsFor(windows.size() * sizes_.depth, threads, kElementsPerThread);
    ParallelFor(threads, windows.size(), [&](int64_t begin, int64_t end) {
      float* to = rows + begin * sizes_.depth;
      for (int64_t row = begin; row < end; ++row) {
        ForEachCell(geometry, windows.begin + row, !conv_.transposed,
                    [&](std::optional<int64_t> at) {
                      if (!at) {
                        std::fill_n(to, count, 0.0F);
                      } else if (step == 1) {
                        std::copy_n(x + *at, count, to);
                      } else {
                        for (int64_t i = 0; i < count; ++i) to[i] = x[*at + i * step];
                      }
                      to += count;
                    });
      }
    });
  }

  // On one thread, since the windows of a transposed convolution overlap.
  void Scatter(const Geometry& geometry, Interval windows, const float* products, float* y) const {
    const int64_t step = (conv_.transposed ? geometry.tapped : geometry.windows).channel_step;
    const int64_t count = conv_.outputs;
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      ForEachCell(geometry, window, conv_.transposed, [&](std::optional<int64_t> at) {
        const float* terms = std::exchange(products, products + count);
        if (!at) return;
        float* sums = y + *at;
        if (step == 1) {
#pragma omp simd
          for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
        } else {
          for (int64_t i = 0; i < count; ++i) sums[i * step] += terms[i];
        }
      });
    }
  }

  const PatchConv conv_;
  const MatrixSizes sizes_;
  // By group.
  const std::vector<LinearLayer> layers_;
  const std::vector<float> bias_;
};

}  // namespace

int64_t PatchAxis::SamePadding(int64_t size) const {
  return std::max<int64_t>((DivideUp(size, stride) - 1) * stride + taps - size, 0);
}

void ReservePatchConv(const PatchConv& conv, const NamedSpecs& tensors, Outline& outline) {
  const MatrixSizes sizes(conv);
  const TensorSpec& x = tensors.at("x");
  const int64_t windows = conv.transposed
                              ? dense::LeadingElements(x) / conv.inputs
                              : dense::LeadingElements(outline.outputs.at("y")) / conv.outputs;
  const int64_t block = std::min(sizes.block, windows / conv.groups);
  LinearLayer::Reserve(block, sizes.depth, sizes.width, PrecisionAlone(conv.fusion), outline);
  outline.prepared_bytes = BoundedProduct(
      {conv.groups,
       static_cast<int64_t>(outline.prepared_bytes + sizeof(LinearLayer)) + 4 * conv.outputs});
  outline.scratch_bytes += BoundedProduct({block, sizes.depth + sizes.width, 4});
  if (conv.fusion.before().kind() != v1::Activation::KIND_UNSPECIFIED) {
    outline.scratch_bytes += BoundedProduct({dense::LeadingElements(x), 4});
  }
  dense::Fp32Kernel::Reserve(tensors, outline);
}

absl::StatusOr<std::unique_ptr<Kernel>> PreparePatchConv(const PatchConv& conv,
                                                         const NamedTensors& weights,
                                                         Context& context) {
  const Tensor weight = WeightAsFp32(weights.at("weight"));
  const float* from = weight.values<float>().data();
  // A group's weight is [rows, channels, taps], and its matrix is [rows, taps, channels].
  const int64_t rows = conv.transposed ? conv.inputs : conv.outputs;
  const int64_t channels = conv.transposed ? conv.outputs : conv.inputs;
  const int64_t taps = conv.taps();
  Tensor matrix = Tensor::Allocate({DType::kFp32, {rows, taps * channels}});
  float* to = MutableFloats(matrix);
  std::vector<LinearLayer> layers;
  layers.reserve(conv.groups);
  for (int64_t group = 0; group < conv.groups; ++group) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t tap = 0; tap < taps; ++tap)
          to[(row * taps + tap) * channels + channel] = *from++;
      }
    }
    ABSL_ASSIGN_OR_RETURN(LinearLayer layer,
                          LinearLayer::Pack(matrix, /*transposed=*/!conv.transposed, nullptr,
                                            PrecisionAlone(conv.fusion), context));
    layers.push_back(std::move(layer));
  }
  return std::make_unique<PatchKernel>(
      conv, std::move(layers), BiasOrZeros(weights.Find("bias"), conv.groups * conv.outputs));
}

}  // namespace kiln::spatial
