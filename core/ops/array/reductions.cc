// The ops that work along one axis: softmax, log_softmax, l2_normalize, max_dim, mean_dim,
// weighted_mean_dim, first_dim and last_dim.

#include "core/ops/array/reductions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/loops.h"
#include "core/ops/mask.h"
#include "core/ops/math/folds.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::array {
namespace {

constexpr int64_t kBandWidth = 512;
constexpr float kNoMaximum = -std::numeric_limits<float>::infinity();

// Neighbouring lines along the axis, which are worked on together. With x seen as
// [outer, length, stride], it is x[slab, :, column : column + width].
struct Band {
  // The offset of step `i` along the axis.
  int64_t At(int64_t i) const { return (slab * length + i) * stride + column; }

  int64_t slab;
  int64_t column;
  int64_t width;
  int64_t length;
  // 1 if the band is a single dense line.
  int64_t stride;
};

using BandFloats = std::array<float, kBandWidth>;
using BandSums = std::array<double, kBandWidth>;

// Calls `work` with each band of x, and the starts of x and y as FP32.
template <typename Work>
void ForEachBand(const Tensor& x, int64_t dim, Tensor& y, Context& context, Work work) {
  const std::span<const int64_t> shape = x.shape();
  const int axis = AxisAt(dim, shape.size());
  const int64_t length = shape[axis];
  const int64_t stride = Product(shape.subspan(axis + 1));
  const int64_t across = DivideUp(stride, kBandWidth);
  const Tensor wide = Widened(x, DType::kFp32, context);
  const float* in = wide.values<float>().data();
  const int64_t bands = Product(shape.first(axis)) * across;
  const int threads = ThreadsFor(bands * length * std::min(stride, kBandWidth), context.threads,
                                 kElementsPerThread);
  WriteFloats(y, context, [&](float* out) {
    ParallelFor(threads, bands, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = across == 1 ? 0 : i % across * kBandWidth;
        work(Band{across == 1 ? i : i / across, column, std::min(kBandWidth, stride - column),
                  length, stride},
             in, out);
      }
    });
  });
}

// For an op whose y is like x.
absl::StatusOr<Outline> OutlineAlong(const TensorSpec& x, int64_t dim) {
  ABSL_RETURN_IF_ERROR(CheckFloat(x));
  ABSL_RETURN_IF_ERROR(FindAxis("dim", dim, x).status());
  return Outline{.outputs = {{"y", x}}, .in_place = "x", .scratch_bytes = 2 * WideningBytes(x)};
}

int64_t SoftmaxDim(const v1::Op& op) {
  const auto& softmax = AttributesAs<v1::Softmax>(op);
  return softmax.has_dim() ? softmax.dim() : -1;
}

absl::StatusOr<Outline> InferSoftmax(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  if (op.log_softmax().safe()) return Invalid("safe is only for softmax");
  return OutlineAlong(tensors.at("x"), SoftmaxDim(op));
}

void SoftmaxAcross(const Loops& loops, bool log, bool safe, const Band& band, const float* x,
                   float* y) {
  const int64_t width = band.width;
  BandFloats top;
  BandFloats terms;
  BandSums sums;
  std::fill_n(top.data(), width, kNoMaximum);
  std::fill_n(sums.data(), width, 0);
  for (int64_t i = 0; i < band.length; ++i) {
    loops.combine(Operation::kMax, {top.data()}, {x + band.At(i)}, top.data(), width);
  }
  if (safe) std::replace(top.data(), top.data() + width, kNoMaximum, 0.0F);
  for (int64_t i = 0; i < band.length; ++i) {
    float* row = y + band.At(i);
    float* powers = log ? terms.data() : row;
    loops.combine(Operation::kSub, {x + band.At(i)}, {top.data()}, row, width);
    loops.exp(row, powers, width);
    loops.accumulate(/*squares=*/false, powers, sums.data(), width);
  }
  for (int64_t i = 0; i < width; ++i) {
    terms[i] = log ? -std::log(sums[i]) : sums[i] == 0 ? 0 : 1 / sums[i];
  }
  for (int64_t i = 0; i < band.length; ++i) {
    float* row = y + band.At(i);
    loops.combine(log ? Operation::kAdd : Operation::kMul, {row}, {terms.data()}, row, width);
  }
}

template <bool kLog>
void FillSoftmax(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Loops& loops = LoopsForThisCpu();
  const bool safe = op.softmax().safe();
  ForEachBand(inputs.at("x"), SoftmaxDim(op), y, context,
              [&](const Band& band, const float* in, float* out) {
                if (band.stride > 1) return SoftmaxAcross(loops, kLog, safe, band, in, out);
                if (safe && loops.maximum(in + band.At(0), band.length) == kNoMaximum) {
                  std::fill_n(out + band.At(0), band.length, 0.0F);
                } else {
                  loops.softmax(kLog, in + band.At(0), out + band.At(0), band.length);
                }
              });
}

int64_t L2Dim(const v1::Op& op) {
  return op.l2_normalize().has_dim() ? op.l2_normalize().dim() : -1;
}
float L2Epsilon(const v1::L2Normalize& l2) { return l2.has_epsilon() ? l2.epsilon() : 1e-12F; }

absl::StatusOr<Outline> InferL2(const v1::Op& op, const NamedSpecs& tensors,
                                const OpLimits& /*limits*/) {
  if (const float epsilon = L2Epsilon(op.l2_normalize()); !std::isfinite(epsilon) || epsilon < 0) {
    return Invalid("epsilon is ", epsilon, ", but must be finite and not negative");
  }
  return OutlineAlong(tensors.at("x"), L2Dim(op));
}

void NormalizeBand(const Loops& loops, double epsilon, const Band& band, const float* x, float* y) {
  // std::max keeps a NaN that comes first.
  const auto divisor = [&](double squares) -> float {
    return std::max(std::sqrt(squares), epsilon);
  };
  if (band.stride == 1) {
    const float norm = divisor(loops.sum(/*squares=*/true, x + band.At(0), band.length));
    return loops.combine(Operation::kDiv, {x + band.At(0)}, {&norm, /*repeated=*/true},
                         y + band.At(0), band.length);
  }
  BandSums sums;
  BandFloats norms;
  std::fill_n(sums.data(), band.width, 0);
  for (int64_t i = 0; i < band.length; ++i) {
    loops.accumulate(/*squares=*/true, x + band.At(i), sums.data(), band.width);
  }
  std::transform(sums.data(), sums.data() + band.width, norms.data(), divisor);
  for (int64_t i = 0; i < band.length; ++i) {
    loops.combine(Operation::kDiv, {x + band.At(i)}, {norms.data()}, y + band.At(i), band.width);
  }
}

void FillL2(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Loops& loops = LoopsForThisCpu();
  const float epsilon = L2Epsilon(op.l2_normalize());
  ForEachBand(inputs.at("x"), L2Dim(op), y, context,
              [&](const Band& band, const float* in, float* out) {
                NormalizeBand(loops, epsilon, band, in, out);
              });
}

// What the masks make of a step along the axis, from the most wanted to the least.
enum Standing : uint8_t { kPooled, kNotPooled, kPadding };

Ports ReductionPorts(const v1::Op& /*op*/) {
  return {{"x"},
          {.name = "mask_pad", .optional = true},
          {.name = "mask_keep", .optional = true},
          {.name = "mask_pool", .optional = true}};
}

template <typename Attributes>
absl::StatusOr<TensorSpec> ReduceSpec(const Attributes& reduction, const TensorSpec& x) {
  if (!reduction.has_dim()) return Invalid("dim is required");
  ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("dim", reduction.dim(), x));
  TensorSpec y = x;
  y.shape[axis] = 1;
  if (reduction.has_keep_dim() && !reduction.keep_dim()) y.shape.erase(y.shape.begin() + axis);
  return y;
}

absl::StatusOr<Outline> InferReduction(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& limits) {
  const TensorSpec& x = tensors.at("x");
  const bool has_mask = tensors.size() > 1;
  if (op.has_max_dim() && !IsFloat(x.dtype) && !has_mask)
    return InferIntegerMax(op, tensors, limits);
  ABSL_RETURN_IF_ERROR(CheckFloat(x));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec y, ReducedSpec(op, x));
  const int axis = AxisAt(ReductionDim(op), x.rank());
  const Shape masked(x.shape.begin(), x.shape.begin() + axis + 1);
  for (const std::string_view mask : {"mask_pad", "mask_keep", "mask_pool"}) {
    ABSL_RETURN_IF_ERROR(CheckMask(tensors, mask, masked));
  }
  if (const auto weighting = op.weighted_mean_dim().weighting();
      op.has_weighted_mean_dim() && weighting != v1::WeightedMean::POSITION &&
      weighting != v1::WeightedMean::SQRT_COUNT) {
    return Invalid("weighting is required, and must be POSITION or SQRT_COUNT");
  }
  if (op.has_max_dim() && !has_mask && x.shape[axis] == 0) {
    return Invalid("axis ", axis, " of x ", FormatShape(x.shape), " is empty, and has no maximum");
  }
  if ((op.has_first_dim() || op.has_last_dim()) && x.shape[axis] == 0) {
    return Invalid("axis ", axis, " of x ", FormatShape(x.shape), " is empty, and has no ",
                   op.has_first_dim() ? "first" : "last", " element");
  }
  const size_t mask_bytes = has_mask ? std::max<int64_t>(Product(masked), 0) : 0;
  return Outline{.outputs = {{"y", y}},
                 .scratch_bytes = WideningBytes(x) + WideningBytes(y) + mask_bytes};
}

// Calls `take(start, count)` with each run of steps that are pooled. `line` has each step's
// Standing, or is null if there is no mask.
template <typename Take>
void ForEachVisible(const Band& band, const uint8_t* line, Take take) {
  if (line == nullptr) return take(0, band.length);
  const uint8_t* last = line + band.length;
  for (const uint8_t* start = std::find(line, last, kPooled); start != last;) {
    const uint8_t* end = std::find_if(start, last, [](uint8_t step) { return step != kPooled; });
    take(start - line, end - start);
    start = std::find(end, last, kPooled);
  }
}

void MaxOfBand(const Loops& loops, const Band& band, const uint8_t* line, const float* x,
               float* y) {
  std::fill_n(y, band.width, kNoMaximum);
  ForEachVisible(band, line, [&](int64_t start, int64_t count) {
    if (band.stride == 1) {
      const float largest = loops.maximum(x + band.At(start), count);
      if (largest > *y || std::isnan(largest)) *y = largest;
      return;
    }
    for (int64_t i = start; i < start + count; ++i) {
      loops.combine(Operation::kMax, {y}, {x + band.At(i)}, y, band.width);
    }
  });
}

// The mean of nothing is 0 under a mask, as in sentence-transformers, and else NaN, as in PyTorch.
double ShareOf(double divisor, bool masked) {
  return divisor > 0 ? 1 / divisor : masked ? 0 : std::numeric_limits<double>::quiet_NaN();
}

void DivideSums(const BandSums& sums, double divisor, const Band& band, bool masked, float* y) {
  const double share = ShareOf(divisor, masked);
#pragma omp simd
  for (int64_t i = 0; i < band.width; ++i) y[i] = sums[i] * share;
}

template <bool kByRoot>
void MeanOfBand(const Loops& loops, const Band& band, const uint8_t* line, const float* x,
                float* y) {
  double visible = 0;
  const auto divisor = [&] { return kByRoot ? std::sqrt(visible) : visible; };
  if (band.stride == 1) {
    double sum = 0;
    ForEachVisible(band, line, [&](int64_t start, int64_t count) {
      visible += count;
      sum += loops.quick_sum(x + band.At(start), count);
    });
    *y = sum * ShareOf(divisor(), line != nullptr);
    return;
  }
  BandSums sums;
  std::fill_n(sums.data(), band.width, 0);
  ForEachVisible(band, line, [&](int64_t start, int64_t count) {
    visible += count;
    loops.add_rows(x + band.At(start), count, band.stride, sums.data(), band.width);
  });
  DivideSums(sums, divisor(), band, line != nullptr, y);
}

void MeanByPositionOfBand(const Loops& /*loops*/, const Band& band, const uint8_t* line,
                          const float* x, float* y) {
  // Padding on the left takes no positions.
  int64_t origin = 0;
  while (line != nullptr && origin < band.length && line[origin] == kPadding) ++origin;
  BandSums sums;
  std::fill_n(sums.data(), band.width, 0);
  double total = 0;
  ForEachVisible(band, line, [&](int64_t start, int64_t count) {
    for (int64_t i = start; i < start + count; ++i) {
      const double weight = i - origin + 1;
      const float* row = x + band.At(i);
      for (int64_t j = 0; j < band.width; ++j) sums[j] += weight * row[j];
      total += weight;
    }
  });
  DivideSums(sums, total, band, line != nullptr, y);
}

void FirstOfBand(const Loops& /*loops*/, const Band& band, const uint8_t* line, const float* x,
                 float* y) {
  // If nothing is pooled, sentence-transformers takes step 0 of the text without its padding.
  const int64_t step = line == nullptr ? 0 : std::min_element(line, line + band.length) - line;
  std::copy_n(x + band.At(step), band.width, y);
}

void LastOfBand(const Loops& /*loops*/, const Band& band, const uint8_t* line, const float* x,
                float* y) {
  int64_t step = band.length - 1;
  while (line != nullptr && step >= 0 && line[step] != kPooled) --step;
  if (step >= 0) {
    std::copy_n(x + band.At(step), band.width, y);
  } else {
    std::fill_n(y, band.width, 0.0F);  // As in sentence-transformers.
  }
}

// The Standing of each element of the masks. Null if there is no mask.
Buffer ReadStandings(const NamedTensors& inputs, Context& context) {
  if (inputs.size() == 1) return nullptr;
  const size_t count = inputs[inputs[0].name == "x" ? 1 : 0].value.elements();
  Buffer buffer = context.buffers.Allocate(count);
  const std::span<uint8_t> steps(reinterpret_cast<uint8_t*>(buffer.get()), count);
  ReadPadding(inputs, 0, steps);
  for (uint8_t& step : steps) step *= kPadding;
  if (const Tensor* pooled = inputs.Find("mask_pool")) {
    HideWhere(*pooled, false, 0, steps);
    for (uint8_t& step : steps) step = std::min<uint8_t>(step, kPadding);
  }
  return buffer;
}

template <auto kReduceBand>
void FillReduction(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  if (!IsFloat(y.dtype())) return FillIntegerMax(op, inputs, y, context);
  const Loops& loops = LoopsForThisCpu();
  const Buffer standings = ReadStandings(inputs, context);
  const auto* lines = reinterpret_cast<const uint8_t*>(standings.get());
  ForEachBand(inputs.at("x"), ReductionDim(op), y, context,
              [&](const Band& band, const float* in, float* out) {
                kReduceBand(loops, band,
                            lines == nullptr ? nullptr : lines + band.slab * band.length, in,
                            out + band.slab * band.stride + band.column);
              });
}

void FillWeightedMean(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Fill fill = op.weighted_mean_dim().weighting() == v1::WeightedMean::POSITION
                        ? FillReduction<MeanByPositionOfBand>
                        : FillReduction<MeanOfBand<true>>;
  fill(op, inputs, y, context);
}

template <Fill kFill>
constexpr OpDefinition AlongDim(decltype(OpDefinition::infer) infer, decltype(AxisRule::dim) dim) {
  return {.ports = OnlyX,
          .infer = infer,
          .prepare = Prepare<kFill>,
          .axes = {.follow = FollowAllButDim, .size = SizeOfX, .dim = dim},
          .rewrites = {.channels_last = ChannelsLast::kByDim, .per_token = PerToken::kCheap}};
}

template <Fill kFill>
constexpr OpDefinition Reduction() {
  return {.ports = ReductionPorts,
          .infer = InferReduction,
          .prepare = Prepare<kFill>,
          .axes = {.follow = FollowReduced, .dim = ReductionDim, .reduces = true},
          .rewrites = {.channels_last = ChannelsLast::kByDim}};
}

const RegisteredOp kSoftmax(v1::Op::kSoftmax,
                            AlongDim<FillSoftmax<false>>(InferSoftmax, SoftmaxDim));
const RegisteredOp kLogSoftmax(v1::Op::kLogSoftmax,
                               AlongDim<FillSoftmax<true>>(InferSoftmax, SoftmaxDim));
const RegisteredOp kL2Normalize(v1::Op::kL2Normalize, AlongDim<FillL2>(InferL2, L2Dim));
const RegisteredOp kMaxDim(v1::Op::kMaxDim, Reduction<FillReduction<MaxOfBand>>());
const RegisteredOp kMeanDim(v1::Op::kMeanDim, Reduction<FillReduction<MeanOfBand<false>>>());
const RegisteredOp kWeightedMeanDim(v1::Op::kWeightedMeanDim, Reduction<FillWeightedMean>());
const RegisteredOp kFirstDim(v1::Op::kFirstDim, Reduction<FillReduction<FirstOfBand>>());
const RegisteredOp kLastDim(v1::Op::kLastDim, Reduction<FillReduction<LastOfBand>>());

}  // namespace

int64_t ReductionDim(const v1::Op& op) {
  return op.has_weighted_mean_dim() ? op.weighted_mean_dim().dim()
                                    : AttributesAs<v1::Reduction>(op).dim();
}

absl::StatusOr<TensorSpec> ReducedSpec(const v1::Op& op, const TensorSpec& x) {
  return op.has_weighted_mean_dim() ? ReduceSpec(op.weighted_mean_dim(), x)
                                    : ReduceSpec(AttributesAs<v1::Reduction>(op), x);
}

std::optional<int> FollowReduced(const OpNode& node, std::string_view /*port*/, int axis,
                                 size_t /*output*/) {
  const bool drops_dim = node.y().size() < node.x().size();
  return AxisIf(axis != node.dim(), drops_dim && axis > node.dim() ? axis - 1 : axis);
}

}  // namespace kiln::array
