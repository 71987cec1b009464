// The max, average and adaptive average pools, in one and two dimensions.
//
// They are vector loops rather than oneDNN's pooling, which compiles anew for each size, has no
// adaptive windows, and refuses padding as wide as its window.

#include <limits>
#include <memory>

#include "absl/status/status_macros.h"
#include "core/ops/conv/adapter.h"
#include "core/ops/conv/pieces.h"
#include "core/ops/conv/window_options.h"
#include "core/ops/definitions.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

struct PoolOptions {
  Pooling pooling;
  WindowOptions window;
  Shape output_size = {};
};

template <typename Message>
PoolOptions SlidingPool(Pooling pooling, const Message& pool) {
  WindowOptions window = {.channels_last = pool.channels_last(),
                          .padding = ListOf(pool.padding()),
                          .padding_same = pool.padding_same(),
                          .ceil_mode = pool.ceil_mode(),
                          .keep_last_window = pool.ceil_mode() && pool.keep_last_window()};
  if constexpr (requires { pool.strides(); }) {
    window.axes = 2;
    window.kernel_size = ListOf(pool.kernel_size());
    window.stride = ListOf(pool.strides());
    window.stride_name = "strides";
  } else {
    window.axes = 1;
    window.kernel_size = ListOf(pool.has_kernel_size(), pool.kernel_size());
    window.stride = ListOf(pool.has_stride(), pool.stride());
  }
  if (window.stride.empty()) window.stride = window.kernel_size;
  return {pooling, std::move(window)};
}

template <typename Message>
PoolOptions AveragePool(const Message& pool) {
  const bool padding_counts = !pool.has_count_include_pad() || pool.count_include_pad();
  return SlidingPool(padding_counts ? Pooling::kMeanWithPadding : Pooling::kMean, pool);
}

PoolOptions PoolOptionsOf(const v1::Op& op) {
  if (op.has_max_pool1d()) {
    const auto& pool = op.max_pool1d();
    PoolOptions options = SlidingPool(Pooling::kMax, pool);
    options.window.dilation = ListOf(pool.has_dilation(), pool.dilation());
    return options;
  }
  if (op.has_max_pool2d()) {
    PoolOptions options = SlidingPool(Pooling::kMax, op.max_pool2d());
    options.window.dilation = ListOf(op.max_pool2d().dilation());
    return options;
  }
  if (op.has_avg_pool1d()) return AveragePool(op.avg_pool1d());
  if (op.has_avg_pool2d()) return AveragePool(op.avg_pool2d());
  if (op.has_adaptive_avg_pool1d()) {
    const auto& pool = op.adaptive_avg_pool1d();
    return {Pooling::kAdaptiveMean,
            {.axes = 1, .channels_last = pool.channels_last()},
            ListOf(pool.has_output_size(), pool.output_size())};
  }
  const auto& pool = op.adaptive_avg_pool2d();
  return {Pooling::kAdaptiveMean,
          {.axes = 2, .channels_last = pool.channels_last()},
          ListOf(pool.output_size())};
}

class PoolKernel final : public Kernel {
 public:
  explicit PoolKernel(const PoolOptions& options)
      : pooling_(options.pooling),
        slides_(options.window.slides()),
        // The Burn that kept the last window also divided by its count of cells, even if that was
        // 0.
        empty_mean_(options.window.keep_last_window ? std::numeric_limits<float>::quiet_NaN() : 0) {
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    Tensor& y = outputs.at("y");
    const WindowGrid grid = WindowGrid::Of(slides_, x.shape(), y.shape());
    const auto cells = [&](const WindowAxis& axis) {
      return 1.0 + (pooling_ == Pooling::kAdaptiveMean ? DivideUp(axis.size, axis.windows)
                                                       : std::min(axis.taps, axis.size));
    };
    const double work = cells(grid.rows) * cells(grid.columns) *
                        RoundUp(grid.channels, kFrameMultiple) * kWorkPerElement;
    return ShareStretches(
        grid.samples, grid.pixels(), work, context, [&](int64_t sample, Interval pixels) {
          PoolPixels(pooling_, empty_mean_, grid, pixels,
                     x.values<float>().data() + sample * grid.sample_elements(),
                     y.mutable_values<float>().data() + sample * grid.pixels() * grid.channels);
        });
  }

 private:
  const Pooling pooling_;
  const Slides slides_;
  const float empty_mean_;
};

Ports PoolPorts(const v1::Op& /*op*/) { return {{.name = "x"}}; }

absl::StatusOr<TensorSpec> PooledSpec(const PoolOptions& options, const TensorSpec& x) {
  const WindowOptions& window = options.window;
  ABSL_RETURN_IF_ERROR(window.Check(x));
  if (options.pooling != Pooling::kAdaptiveMean) {
    if (window.kernel_size.empty()) return Invalid("kernel_size is required");
    return window.Windows(x);
  }
  if (options.output_size.empty()) return Invalid("output_size is required");
  ABSL_RETURN_IF_ERROR(CheckAxisList("output_size", options.output_size, window.axes));
  TensorSpec y = x;
  for (int axis = 0; axis < window.axes; ++axis) {
    int64_t& size = y.shape[window.spatial_axis(axis)];
    if (size == 0) return Invalid("x ", FormatShape(x.shape), " has no cells to take the mean of");
    size = ForAxis(options.output_size, axis);
  }
  return y;
}

absl::StatusOr<Outline> InferPool(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const PoolOptions options = PoolOptionsOf(op);
  const TensorSpec& x = tensors.at("x");
  ABSL_ASSIGN_OR_RETURN(const TensorSpec y, PooledSpec(options, x));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_x, KnownPart("x", x));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_y, KnownPart("y", y));
  const Adaptation adaptation = {.channels_last = options.window.channels_last};
  return Outline{.outputs = {{"y", y}},
                 .scratch_bytes = adaptation.ScratchBytes(known_x, known_y, /*residual=*/false)};
}

absl::StatusOr<std::unique_ptr<Kernel>> PreparePool(const v1::Op& op,
                                                    const NamedTensors& /*weights*/,
                                                    Context& /*context*/) {
  const PoolOptions options = PoolOptionsOf(op);
  return Adapted(std::make_unique<PoolKernel>(options),
                 {.channels_last = options.window.channels_last});
}

}  // namespace

const OpDefinition kAdaptiveAvgPool1d = {PoolPorts, InferPool, PreparePool};
const OpDefinition kAdaptiveAvgPool2d = {PoolPorts, InferPool, PreparePool};
const OpDefinition kAvgPool1d = {PoolPorts, InferPool, PreparePool};
const OpDefinition kAvgPool2d = {PoolPorts, InferPool, PreparePool};
const OpDefinition kMaxPool1d = {PoolPorts, InferPool, PreparePool};
const OpDefinition kMaxPool2d = {PoolPorts, InferPool, PreparePool};

}  // namespace kiln
