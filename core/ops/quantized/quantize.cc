// quantize and dequantize: TensorFlow's QuantizeV2 and Dequantize in mode MIN_FIRST, which compute
// in FP32 whatever the type of the codes.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/ops/parallel.h"
#include "core/ops/quantized/loops.h"
#include "core/ops/quantized/range.h"
#include "core/ops/registry.h"
#include "core/ops/simd/convert.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

constexpr RangeNames kTensorRange = {"x_min", "x_max"};
constexpr RangeNames kAttributeRange = {"min_range", "max_range"};
constexpr RangeNames kResultRange = {"result_min", "result_max"};

constexpr int64_t kConversionTask = 1 << 17;
// BF16 and FP16 pass through this many FP32 values on the stack at a time.
constexpr int64_t kPieceElements = 4096;

bool IsComputeFloat(DType type) { return IsFloat(type) && type != DType::kFp64; }

// Calls `work(begin, end)` for each thread's share of `count` elements.
void ForEachShare(int threads, int64_t count, absl::FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t tasks = (count + kConversionTask - 1) / kConversionTask;
  ParallelFor(threads, tasks, [&](int64_t begin, int64_t end) {
    work(begin * kConversionTask, std::min(end * kConversionTask, count));
  });
}

// Calls `use(start, values)` over [begin, end) of `x`, as FP32.
void ReadAsFp32(const Tensor& x, int64_t begin, int64_t end,
                absl::FunctionRef<void(int64_t, std::span<const float>)> use) {
  if (x.dtype() == DType::kFp32) return use(begin, x.values<float>().subspan(begin, end - begin));
  alignas(64) std::array<float, kPieceElements> piece;
  for (; begin < end; begin += kPieceElements) {
    const int64_t count = std::min(kPieceElements, end - begin);
    ToFp32(x.dtype(), &x.bytes()[begin * ElementSize(x.dtype())], piece.data(), count);
    use(begin, std::span(piece).first(count));
  }
}

// The range of the values of `x`, and 0.
absl::StatusOr<Range> MeasureRange(const Tensor& x, int threads) {
  absl::Mutex mutex;
  Extent all;
  ForEachShare(threads, x.elements(), [&](int64_t begin, int64_t end) {
    Extent share;
    ReadAsFp32(x, begin, end, [&](int64_t, std::span<const float> piece) { Extend(piece, share); });
    absl::MutexLock lock(mutex);
    all = {std::min(all.min, share.min), std::max(all.max, share.max), all.finite && share.finite};
  });
  if (all.finite) return Range{all.min, all.max};
  return absl::InvalidArgumentError(
      "x holds a NaN or an infinity, so its range is not finite; give min_range and max_range");
}

class QuantizeKernel final : public Kernel {
 public:
  explicit QuantizeKernel(const v1::Quantize& attributes) {
    if (attributes.has_min_range()) range_ = {attributes.min_range(), attributes.max_range()};
    if (attributes.has_ensure_minimum_range()) least_width_ = attributes.ensure_minimum_range();
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    const DType type = outputs.at("result").dtype();
    ABSL_ASSIGN_OR_RETURN(const Range asked, AskedRange(inputs, type, context.threads));
    const Range range = Widen(asked);
    ABSL_RETURN_IF_ERROR(CheckRange(range, type, kResultRange));
    const float width = range.max - range.min;
    const float scale = width == 0 ? 0 : static_cast<float>((CodeCount(type) - 1) / width);
    if (std::isinf(scale)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the range from ", range.min, " to ", range.max,
                       " is too narrow for FP32; raise ensure_minimum_range"));
    }
    const float shift = std::round(range.min * scale) - static_cast<float>(LowestCode(type));
    WriteResultRange(range, outputs);

    std::byte* codes = outputs.at("result").mutable_bytes().data();
    std::atomic<bool> any_nan = false;
    ForEachShare(context.threads, x.elements(), [&](int64_t begin, int64_t end) {
      ReadAsFp32(x, begin, end, [&](int64_t start, std::span<const float> piece) {
        if (Encode(piece, scale, shift, type, codes + start * ElementSize(type))) any_nan = true;
      });
    });
    if (any_nan) {
      context.warnings.push_back({"nan", "quantize: x holds a NaN, which was given the code of 0"});
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Range> AskedRange(const NamedTensors& inputs, DType type, int threads) const {
    if (range_) return *range_;
    if (inputs.contains(kTensorRange.min)) return ReadRange(inputs, type, kTensorRange);
    return MeasureRange(inputs.at("x"), threads);
  }

  Range Widen(Range range) const {
    const float width = std::max({1.0F, std::abs(range.min), std::abs(range.max)}) * least_width_;
    const float min = std::min(0.0F, range.min);
    return {min, std::max({0.0F, range.max, min + width})};
  }

  std::optional<Range> range_;
  float least_width_ = 0.01F;
};

absl::StatusOr<Outline> InferQuantize(const v1::Op& op, const NamedSpecs& tensors,
                                      const OpLimits& /*limits*/) {
  const v1::Quantize& attributes = op.quantize();
  const DType type = CodeType(attributes.out_type(), DType::kUint8);
  if (const float least = attributes.ensure_minimum_range(); !std::isfinite(least) || least < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("ensure_minimum_range must be finite and at least 0, not ", least));
  }
  ABSL_RETURN_IF_ERROR(
      CheckBothOrNeither(attributes.has_min_range(), attributes.has_max_range(), kAttributeRange));
  ABSL_RETURN_IF_ERROR(
      CheckRange({attributes.min_range(), attributes.max_range()}, type, kAttributeRange));
  ABSL_RETURN_IF_ERROR(CheckBothOrNeither(tensors.contains(kTensorRange.min),
                                          tensors.contains(kTensorRange.max), kTensorRange));
  if (tensors.contains(kTensorRange.min)) {
    if (attributes.has_min_range()) {
      return absl::InvalidArgumentError(
          "the range is given twice, as min_range and max_range and as x_min and x_max");
    }
    ABSL_RETURN_IF_ERROR(CheckRangeSpecs(tensors, kTensorRange));
  }
  const TensorSpec& x = tensors.at("x");
  if (!IsComputeFloat(x.dtype)) {
    return absl::InvalidArgumentError(absl::StrCat("x must be FP32, BF16 or FP16, not ", x.dtype));
  }
  return Outline{ResultSpecs({type, x.shape})};
}

class DequantizeKernel final : public Kernel {
 public:
  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    Tensor& y = outputs.at("y");
    ABSL_ASSIGN_OR_RETURN(const Range range, ReadRange(inputs, x.dtype(), kTensorRange));
    const Grid grid(range, x.dtype());
    const auto step = static_cast<float>(grid.step);
    const float shift =
        static_cast<float>(grid.base) - static_cast<float>(LowestCode(x.dtype())) * step;
    const auto decode = [&](int64_t start, std::span<float> values) {
      Decode(&x.bytes()[start * ElementSize(x.dtype())], x.dtype(), step, shift, values);
    };
    ForEachShare(context.threads, x.elements(), [&](int64_t begin, int64_t end) {
      if (y.dtype() == DType::kFp32) {
        return decode(begin, y.mutable_values<float>().subspan(begin, end - begin));
      }
      alignas(64) std::array<float, kPieceElements> piece;
      for (; begin < end; begin += kPieceElements) {
        const int64_t count = std::min(kPieceElements, end - begin);
        decode(begin, std::span(piece).first(count));
        FromFp32(y.dtype(), piece.data(), &y.mutable_bytes()[begin * ElementSize(y.dtype())],
                 count);
      }
    });
    return absl::OkStatus();
  }
};

absl::StatusOr<Outline> InferDequantize(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& /*limits*/) {
  const DType type = DTypeFromNumber(op.dequantize().dtype()).value_or(DType::kFp32);
  if (!IsComputeFloat(type)) {
    return absl::InvalidArgumentError(absl::StrCat("dtype must be FP32, BF16 or FP16, not ", type));
  }
  const TensorSpec& x = tensors.at("x");
  if (x.dtype != DType::kUint8 && x.dtype != DType::kInt8 && x.dtype != DType::kInt32) {
    return absl::InvalidArgumentError(
        absl::StrCat("x must be UINT8, INT8 or INT32, not ", x.dtype));
  }
  ABSL_RETURN_IF_ERROR(CheckRangeSpecs(tensors, kTensorRange));
  return Outline{.outputs = {{"y", {type, x.shape}}}};
}

Ports QuantizePorts(const v1::Op& /*op*/) {
  return {{.name = "x"},
          {.name = kTensorRange.min, .optional = true},
          {.name = kTensorRange.max, .optional = true}};
}

Ports DequantizePorts(const v1::Op& /*op*/) {
  return {{.name = "x"}, {.name = kTensorRange.min}, {.name = kTensorRange.max}};
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareQuantize(const v1::Op& op,
                                                        const NamedTensors& /*weights*/,
                                                        Context& /*context*/) {
  return std::make_unique<QuantizeKernel>(op.quantize());
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareDequantize(const v1::Op& /*op*/,
                                                          const NamedTensors& /*weights*/,
                                                          Context& /*context*/) {
  return std::make_unique<DequantizeKernel>();
}

// One range serves the whole tensor, so no axis is kept apart.
const RegisteredOp kQuantize(v1::Op::kQuantize, {.ports = QuantizePorts,
                                                 .infer = InferQuantize,
                                                 .prepare = PrepareQuantize,
                                                 .axes = kMixesEveryAxis,
                                                 .quantizes = true});
const RegisteredOp kDequantize(v1::Op::kDequantize, {.ports = DequantizePorts,
                                                     .infer = InferDequantize,
                                                     .prepare = PrepareDequantize,
                                                     .axes = kMixesEveryAxis});

}  // namespace
}  // namespace kiln
