// The ops that fold the floats or integers along an axis, in order. A reduction keeps the last
// result, and a cumulative op keeps them all.

#include "core/ops/math/folds.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "absl/status/status_macros.h"
#include "core/ops/array/loops.h"
#include "core/ops/array/reductions.h"
#include "core/ops/math/numbers.h"
#include "core/ops/parallel.h"

namespace kiln::array {
namespace {

// A fold is a state that starts at its default, takes each element in turn, and has a result.
template <typename T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

template <typename T>
struct SumFold {
  void Take(T value) { sum = Plus<Accumulator<T>>(sum, value); }
  T result() const { return static_cast<T>(sum); }
  Accumulator<T> sum = 0;
};

template <typename T>
struct ProductFold {
  void Take(T value) { product = Times<Accumulator<T>>(product, value); }
  T result() const { return static_cast<T>(product); }
  Accumulator<T> product = 1;
};

// The first NaN, or else the first of the largest or smallest elements.
template <typename T, bool kLargest>
struct Extremum {
  void Take(T value) {
    if (count == 0 ||
        (!IsNan(best) && (IsNan(value) || (kLargest ? value > best : value < best)))) {
      best = value;
      index = count;
    }
    ++count;
  }
  T best = 0;
  int64_t index = 0;
  int64_t count = 0;
};

template <typename T>
struct MaxFold : Extremum<T, true> {
  T result() const { return this->best; }
};

template <typename T>
struct MinFold : Extremum<T, false> {
  T result() const { return this->best; }
};

template <typename T>
struct ArgmaxFold : Extremum<T, true> {
  int64_t result() const { return this->index; }
};

template <typename T>
struct ArgminFold : Extremum<T, false> {
  int64_t result() const { return this->index; }
};

template <typename T>
struct AnyFold {
  void Take(T value) { any = any || value != 0; }
  uint8_t result() const { return any ? 1 : 0; }
  bool any = false;
};

template <typename T>
struct AllFold {
  void Take(T value) { all = all && value != 0; }
  uint8_t result() const { return all ? 1 : 0; }
  bool all = true;
};

template <typename Fold>
using FoldResult = decltype(Fold().result());

template <template <typename> typename Fold>
DType FoldedType(DType x) {
  using Result = FoldResult<Fold<float>>;
  if (std::is_same_v<Result, float>) return ResultTypeOf(x);
  return std::is_same_v<Result, int64_t> ? DType::kInt64 : DType::kBool;
}

// Folds x [slabs, length, stride] along its middle axis, for some neighbouring columns at a time.
template <typename Fold, bool kCumulative, typename T>
void FoldColumns(const T* x, std::span<const int64_t> shape, int axis, FoldResult<Fold>* y,
                 int threads) {
  constexpr int64_t kColumns = 256;
  const int64_t length = shape[axis];
  const int64_t stride = Product(shape.subspan(axis + 1));
  const int64_t across = DivideUp(stride, kColumns);
  const auto fold_bands = [&](int64_t begin, int64_t end) {
    std::array<Fold, kColumns> folds;
    for (int64_t band = begin; band < end; ++band) {
      const int64_t slab = band / across;
      const Interval columns = Piece(band % across, kColumns, stride);
      if constexpr (std::is_same_v<Fold, SumFold<float>> && !kCumulative) {
        if (stride == 1) {
          y[slab] = LoopsForThisCpu().sum(/*squares=*/false, x + slab * length, length);
          continue;
        }
      }
      std::fill_n(folds.data(), columns.size(), Fold());
      for (int64_t step = 0; step < length; ++step) {
        const int64_t row = (slab * length + step) * stride + columns.begin;
        for (int64_t i = 0; i < columns.size(); ++i) {
          folds[i].Take(x[row + i]);
          if constexpr (kCumulative) y[row + i] = folds[i].result();
        }
      }
      for (int64_t i = 0; !kCumulative && i < columns.size(); ++i) {
        y[slab * stride + columns.begin + i] = folds[i].result();
      }
    }
  };
  ParallelFor(ThreadsFor(Product(shape), threads, kElementsPerThread),
              Product(shape.first(axis)) * across, fold_bands);
}

int64_t CumulativeDim(const v1::Op& op) { return AttributesAs<v1::Cumulative>(op).dim(); }

template <template <typename> typename Fold, bool kCumulative>
void FillFolded(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Shape& shape = inputs.at("x").shape();
  const int axis = AxisAt(kCumulative ? CumulativeDim(op) : ReductionDim(op), shape.size());
  WithNumbers(inputs.at("x"), context, [&]<typename T>(const T* x) {
    using Result = FoldResult<Fold<T>>;
    const auto fold = [&](Result* out) {
      FoldColumns<Fold<T>, kCumulative>(x, shape, axis, out, context.threads);
    };
    if constexpr (std::is_same_v<Result, float>) {
      WriteFloats(y, context, fold);
    } else {
      fold(y.mutable_values<Result>().data());
    }
  });
}

absl::StatusOr<Outline> OutlineFold(const TensorSpec& x, const TensorSpec& y) {
  ABSL_RETURN_IF_ERROR(CheckNumbers("x", x));
  return Outline{.outputs = {{"y", y}},
                 .scratch_bytes = WideningBytes(x, WorkingType(x.dtype)) +
                                  (IsFloat(y.dtype) ? WideningBytes(y) : 0)};
}

template <template <typename> typename Fold>
absl::StatusOr<Outline> InferFold(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_ASSIGN_OR_RETURN(TensorSpec y, ReducedSpec(op, x));
  const int axis = AxisAt(ReductionDim(op), x.rank());
  if (requires(Fold<float> fold) { fold.best; } && x.shape[axis] == 0) {
    return Invalid("axis ", axis, " of x ", FormatShape(x.shape),
                   " is empty, and has no largest or smallest element");
  }
  y.dtype = FoldedType<Fold>(x.dtype);
  return OutlineFold(x, y);
}

absl::StatusOr<Outline> InferCumulative(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  if (!AttributesAs<v1::Cumulative>(op).has_dim()) return Invalid("dim is required");
  ABSL_RETURN_IF_ERROR(FindAxis("dim", CumulativeDim(op), x).status());
  return OutlineFold(x, {ResultTypeOf(x.dtype), x.shape});
}

template <template <typename> typename Fold>
constexpr OpDefinition Reducing() {
  return {.ports = OnlyX,
          .infer = InferFold<Fold>,
          .prepare = Prepare<FillFolded<Fold, false>>,
          .axes = {.follow = FollowReduced, .dim = ReductionDim, .reduces = true},
          .rewrites = {.channels_last = ChannelsLast::kByDim}};
}

template <template <typename> typename Fold>
constexpr OpDefinition Accumulating() {
  return {.ports = OnlyX,
          .infer = InferCumulative,
          .prepare = Prepare<FillFolded<Fold, true>>,
          .axes = {.follow = FollowAllButDim,
                   .size = SizeOfX,
                   .dim = CumulativeDim,
                   .looks_only_back = true},
          .rewrites = {.channels_last = ChannelsLast::kByDim, .per_token = PerToken::kCheap}};
}

const RegisteredOp kSumDim(v1::Op::kSumDim, Reducing<SumFold>());
const RegisteredOp kProdDim(v1::Op::kProdDim, Reducing<ProductFold>());
const RegisteredOp kMinDim(v1::Op::kMinDim, Reducing<MinFold>());
const RegisteredOp kAnyDim(v1::Op::kAnyDim, Reducing<AnyFold>());
const RegisteredOp kAllDim(v1::Op::kAllDim, Reducing<AllFold>());
const RegisteredOp kArgmax(v1::Op::kArgmax, Reducing<ArgmaxFold>());
const RegisteredOp kArgmin(v1::Op::kArgmin, Reducing<ArgminFold>());
const RegisteredOp kCumsum(v1::Op::kCumsum, Accumulating<SumFold>());
const RegisteredOp kCumprod(v1::Op::kCumprod, Accumulating<ProductFold>());
const RegisteredOp kCummin(v1::Op::kCummin, Accumulating<MinFold>());
const RegisteredOp kCummax(v1::Op::kCummax, Accumulating<MaxFold>());

}  // namespace

absl::StatusOr<Outline> InferIntegerMax(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& limits) {
  return InferFold<MaxFold>(op, tensors, limits);
}

void FillIntegerMax(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  FillFolded<MaxFold, false>(op, inputs, y, context);
}

}  // namespace kiln::array
