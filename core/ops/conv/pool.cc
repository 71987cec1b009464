// The max, average and adaptive average pools, in one and two dimensions.
//
// They are vector loops rather than oneDNN's pooling, which compiles anew for each size, has no
// adaptive windows, and refuses padding as wide as its window.

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/conv/adapter.h"
#include "core/ops/conv/window_options.h"
#include "core/ops/parallel.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

struct PoolOptions {
  Pooling pooling;
  WindowOptions window;
  Shape output_size = {};
  bool default_stride = false;
  bool count_uneven_padding = false;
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
  const bool default_stride = window.stride.empty();
  if (default_stride) window.stride = window.kernel_size;
  return {.pooling = pooling, .window = std::move(window), .default_stride = default_stride};
}

template <typename Message>
PoolOptions AveragePool(const Message& pool) {
  const bool padding_counts = !pool.has_count_include_pad() || pool.count_include_pad();
  PoolOptions options =
      SlidingPool(padding_counts ? Pooling::kMeanWithPadding : Pooling::kMean, pool);
  options.count_uneven_padding = pool.count_uneven_padding();
  return options;
}

PoolOptions ReadMaxPool1d(const v1::Op& op) {
  const auto& pool = op.max_pool1d();
  PoolOptions options = SlidingPool(Pooling::kMax, pool);
  options.window.dilation = ListOf(pool.has_dilation(), pool.dilation());
  return options;
}

PoolOptions ReadMaxPool2d(const v1::Op& op) {
  PoolOptions options = SlidingPool(Pooling::kMax, op.max_pool2d());
  options.window.dilation = ListOf(op.max_pool2d().dilation());
  return options;
}

PoolOptions ReadAvgPool1d(const v1::Op& op) { return AveragePool(op.avg_pool1d()); }
PoolOptions ReadAvgPool2d(const v1::Op& op) { return AveragePool(op.avg_pool2d()); }

PoolOptions ReadAdaptiveAvgPool1d(const v1::Op& op) {
  const auto& pool = op.adaptive_avg_pool1d();
  return {Pooling::kAdaptiveMean,
          {.axes = 1, .channels_last = pool.channels_last()},
          ListOf(pool.has_output_size(), pool.output_size())};
}

PoolOptions ReadAdaptiveAvgPool2d(const v1::Op& op) {
  const auto& pool = op.adaptive_avg_pool2d();
  return {Pooling::kAdaptiveMean,
          {.axes = 2, .channels_last = pool.channels_last()},
          ListOf(pool.output_size())};
}

class PoolKernel final : public Kernel {
 public:
  explicit PoolKernel(const PoolOptions& options)
      : pooling_(options.pooling),
        count_uneven_padding_(options.count_uneven_padding),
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
    const bool uneven =
        grid.rows.before != grid.rows.after || grid.columns.before != grid.columns.after;
    const Pooling pooling = count_uneven_padding_ && uneven ? Pooling::kMeanWithPadding : pooling_;
    const auto cells = [&](const WindowAxis& axis) {
      return 1.0 + (pooling_ == Pooling::kAdaptiveMean ? DivideUp(axis.size, axis.windows)
                                                       : std::min(axis.taps, axis.size));
    };
    const double work = cells(grid.rows) * cells(grid.columns) *
                        RoundUp(grid.channels, kFrameMultiple) * kWorkPerElement;
    return ShareStretches(
        grid.samples, grid.pixels(), work, context, [&](int64_t sample, Interval pixels) {
          PoolPixels(pooling, empty_mean_, grid, pixels,
                     x.values<float>().data() + sample * grid.sample_elements(),
                     y.mutable_values<float>().data() + sample * grid.pixels() * grid.channels);
        });
  }

 private:
  const Pooling pooling_;
  const bool count_uneven_padding_;
  const Slides slides_;
  const float empty_mean_;
};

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

template <auto kRead>
absl::StatusOr<Outline> InferPool(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const PoolOptions options = kRead(op);
  const TensorSpec& x = tensors.at("x");
  ABSL_ASSIGN_OR_RETURN(const TensorSpec y, PooledSpec(options, x));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_x, KnownPart("x", x));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_y, KnownPart("y", y));
  const Adaptation adaptation = {.channels_last = options.window.channels_last};
  return Outline{.outputs = {{"y", y}},
                 .scratch_bytes = adaptation.ScratchBytes(known_x, known_y, /*residual=*/false)};
}

template <auto kRead>
absl::StatusOr<std::unique_ptr<Kernel>> PreparePool(const v1::Op& op,
                                                    const NamedTensors& /*weights*/,
                                                    Context& /*context*/) {
  const PoolOptions options = kRead(op);
  return Adapted(std::make_unique<PoolKernel>(options),
                 {.channels_last = options.window.channels_last});
}

// The first releases of Burn with today's defaults.
constexpr BurnRelease kStrideOfKernel = {18, 0};
constexpr BurnRelease kLastWindowDropped = {22};

// `kMessage` is the method of v1::Op that gives the pool's attributes.
template <auto kMessage>
void AdoptPoolFormula(BurnRelease release, v1::Op& op) {
  auto& pool = *(op.*kMessage)();
  // Before 0.20, Burn had no `ceil_mode`, and so no formula for it.
  if (release.minor >= 20 && release < kLastWindowDropped && !pool.has_keep_last_window()) {
    pool.set_keep_last_window(true);
  }
  if constexpr (requires { pool.count_include_pad(); }) {
    // Burn 0.21 padded the input itself where the two ends differed, and the pool then took those
    // zeros for data.
    if (release.minor == 21 && !pool.has_count_uneven_padding())
      pool.set_count_uneven_padding(true);
  }
}

template <auto kRead>
std::optional<ChangedDefault> FindChangedPool(BurnRelease release, const v1::Op& op,
                                              absl::FunctionRef<Shape()> /*weight*/) {
  const PoolOptions options = kRead(op);
  const WindowOptions& window = options.window;
  if (release < kStrideOfKernel && options.default_stride && window.strided()) {
    return ChangedDefault{
        kStrideOfKernel,
        absl::StrCat("gave a pool a stride of 1 by default, and not its kernel's size; write `",
                     window.stride_name, "` out")};
  }
  return FindChangedSame(release, window);
}

template <auto kRead>
constexpr OpDefinition PoolDefinition(BurnHistory burn = {}) {
  return {.ports = OnlyX,
          .infer = InferPool<kRead>,
          .prepare = PreparePool<kRead>,
          .axes = {.follow = FollowFirstAxis, .grows_in_steps = WindowsGrowInSteps},
          .rewrites = {.channels_last = ChannelsLast::kPreferred},
          .burn = burn};
}

template <auto kRead, auto kMessage>
constexpr OpDefinition SlidingPoolDefinition() {
  return PoolDefinition<kRead>(
      {.adopt_formula = AdoptPoolFormula<kMessage>, .changed_default = FindChangedPool<kRead>});
}

const RegisteredOp kAdaptiveAvgPool1d(v1::Op::kAdaptiveAvgPool1D,
                                      PoolDefinition<ReadAdaptiveAvgPool1d>());
const RegisteredOp kAdaptiveAvgPool2d(v1::Op::kAdaptiveAvgPool2D,
                                      PoolDefinition<ReadAdaptiveAvgPool2d>());
const RegisteredOp kAvgPool1d(v1::Op::kAvgPool1D,
                              SlidingPoolDefinition<ReadAvgPool1d, &v1::Op::mutable_avg_pool1d>());
const RegisteredOp kAvgPool2d(v1::Op::kAvgPool2D,
                              SlidingPoolDefinition<ReadAvgPool2d, &v1::Op::mutable_avg_pool2d>());
const RegisteredOp kMaxPool1d(v1::Op::kMaxPool1D,
                              SlidingPoolDefinition<ReadMaxPool1d, &v1::Op::mutable_max_pool1d>());
const RegisteredOp kMaxPool2d(v1::Op::kMaxPool2D,
                              SlidingPoolDefinition<ReadMaxPool2d, &v1::Op::mutable_max_pool2d>());

}  // namespace
}  // namespace kiln
