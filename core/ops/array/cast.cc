#include "core/ops/array/cast.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/ops/array/definition.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"
#include "core/tensor/convert.h"

namespace kiln::array {
namespace {

constexpr int64_t kCastBlock = 512;

// Calls `visit` with a zero of the type that stores `dtype`. Returns false for FP16 and BF16.
template <typename Visit>
bool WithNativeType(DType dtype, Visit visit) {
  const auto with = [&](auto zero) {
    visit(zero);
    return true;
  };
  switch (dtype) {
    case DType::kFp32:
      return with(float{});
    case DType::kFp64:
      return with(double{});
    case DType::kInt8:
      return with(int8_t{});
    case DType::kInt16:
      return with(int16_t{});
    case DType::kInt32:
      return with(int32_t{});
    case DType::kInt64:
      return with(int64_t{});
    case DType::kBool:
    case DType::kUint8:
      return with(uint8_t{});
    case DType::kUint16:
      return with(uint16_t{});
    case DType::kUint32:
      return with(uint32_t{});
    case DType::kUint64:
      return with(uint64_t{});
    case DType::kFp16:
    case DType::kBf16:
      break;
  }
  return false;
}

// `Wide` holds every value of the type of `from`.
template <typename Wide>
void CastThrough(const Tensor& from, Tensor& to, int64_t start, int64_t count) {
  std::array<Wide, kCastBlock> wide;
  const std::byte* source = from.bytes().data() + start * ElementSize(from.dtype());
  std::byte* target = to.mutable_bytes().data() + start * ElementSize(to.dtype());
  const auto load = [&]<typename T>(T /*zero*/) {
    std::copy_n(reinterpret_cast<const T*>(source), count, wide.data());
  };
  if (!WithNativeType(from.dtype(), load)) {
    for (int64_t i = 0; i < count; ++i) wide[i] = LoadElement(from.dtype(), source + 2 * i);
  }
  const auto store = [&]<typename T>(T /*zero*/) {
    std::transform(wide.data(), wide.data() + count, reinterpret_cast<T*>(target),
                   Converted<T, Wide>);
  };
  if (to.dtype() == DType::kBool) {
    for (int64_t i = 0; i < count; ++i) target[i] = static_cast<std::byte>(wide[i] != 0);
  } else if (!WithNativeType(to.dtype(), store)) {
    for (int64_t i = 0; i < count; ++i) StoreFloat(to.dtype(), wide[i], target + 2 * i);
  }
}

template <typename T>
absl::StatusOr<Tensor> ScalarFrom(std::string_view name, T value, DType own, DType dtype) {
  Tensor given = Tensor::CopyOf({own, {1}}, &value);
  Tensor scalar = Tensor::Allocate({dtype, {1}});
  CastElements(given, scalar, /*threads=*/1);
  CastElements(scalar, given, /*threads=*/1);
  if (IsFloat(dtype) ||
      (given.values<T>()[0] == value && (value >= 0 || dtype != DType::kUint64))) {
    return scalar;
  }
  return Invalid(name, " is ", value, ", which ", dtype, " does not hold");
}

absl::StatusOr<Outline> InferCast(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  const std::optional<DType> dtype = DTypeFromNumber(op.cast().dtype());
  if (!dtype) return Invalid("dtype is required");
  return Outline{.outputs = {{"y", {*dtype, x.shape}}},
                 .view = *dtype == x.dtype ? View::kAlways : View::kNo};
}

void FillCast(const v1::Op& /*op*/, const NamedTensors& inputs, Tensor& y, Context& context) {
  CastElements(inputs.at("x"), y, context.threads);
}

const RegisteredOp kCast(v1::Op::kCast, {.ports = OnlyX,
                                         .infer = InferCast,
                                         .prepare = Prepare<FillCast>,
                                         .axes = {.follow = FollowEveryAxis},
                                         .rewrites = {.idle_if_alike = true,
                                                      .channels_last = ChannelsLast::kElementwise,
                                                      .per_token = PerToken::kCheap}});

}  // namespace

void CastElements(const Tensor& from, Tensor& to, int threads) {
  const auto is_half = [](DType dtype) { return dtype == DType::kFp16 || dtype == DType::kBf16; };
  if ((from.dtype() == DType::kFp32 && is_half(to.dtype())) ||
      (to.dtype() == DType::kFp32 && is_half(from.dtype()))) {
    return Recast(from, to, threads);
  }
  const auto cast = IsFloat(from.dtype())            ? CastThrough<double>
                    : from.dtype() == DType::kUint64 ? CastThrough<uint64_t>
                                                     : CastThrough<int64_t>;
  const int64_t count = from.elements();
  ParallelFor(ThreadsFor(count, threads, kElementsPerThread), count,
              [&](int64_t begin, int64_t end) {
                for (; begin < end; begin += kCastBlock) {
                  cast(from, to, begin, std::min(kCastBlock, end - begin));
                }
              });
}

absl::StatusOr<Tensor> ScalarOfType(std::string_view name, double value, DType dtype) {
  return ScalarFrom(name, value, DType::kFp64, dtype);
}

absl::StatusOr<Tensor> ScalarOfType(std::string_view name, int64_t value, DType dtype) {
  return ScalarFrom(name, value, DType::kInt64, dtype);
}

}  // namespace kiln::array
