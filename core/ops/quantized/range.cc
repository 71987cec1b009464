#include "core/ops/quantized/range.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/tensor/convert.h"
#include "kiln/v1/quantized_ops.pb.h"

namespace kiln {

DType CodeType(v1::QuantizedType type, DType otherwise) {
  switch (type) {
    case v1::QINT32:
      return DType::kInt32;
    case v1::QUINT8:
      return DType::kUint8;
    case v1::QINT8:
      return DType::kInt8;
    default:
      return otherwise;
  }
}

Grid::Grid(Range range, DType type) : base(range.min) {
  const double count = CodeCount(type);
  step = (range.max - range.min) * (count / (count - 1)) / count;
  if (step == 0) return;
  const auto narrow_step = static_cast<float>(step);
  base = std::round(range.min / narrow_step) * narrow_step;
}

absl::Status CheckRange(Range range, DType type, RangeNames names) {
  const auto refuse = [&](std::string_view fault) {
    return absl::InvalidArgumentError(absl::StrCat("the range from ", names.min, " ", range.min,
                                                   " to ", names.max, " ", range.max, fault));
  };
  if (!std::isfinite(range.min) || !std::isfinite(range.max)) return refuse(" is not finite");
  if (range.min > range.max) {
    return absl::InvalidArgumentError(
        absl::StrCat(names.min, " ", range.min, " is above ", names.max, " ", range.max));
  }
  if (const Grid grid(range, type); !std::isfinite(grid.base)) {
    return refuse(grid.step > 1 ? " is too wide for FP32" : " is too narrow for FP32");
  }
  return absl::OkStatus();
}

absl::Status CheckBothOrNeither(bool has_min, bool has_max, RangeNames names) {
  if (has_min == has_max) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      has_min ? names.min : names.max, " is given without ", has_min ? names.max : names.min));
}

absl::Status CheckRangeSpecs(const NamedSpecs& tensors, RangeNames names) {
  for (const std::string_view name : {names.min, names.max}) {
    const TensorSpec& spec = tensors.at(name);
    if (!IsFloat(spec.dtype) ||
        !std::ranges::all_of(spec.shape, [](int64_t size) { return SizesMatch(size, 1); })) {
      return absl::InvalidArgumentError(absl::StrCat(name, " must be one float, not ", spec));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Range> ReadRange(const NamedTensors& tensors, DType type, RangeNames names) {
  const auto read = [&](std::string_view name) {
    const Tensor& tensor = tensors.at(name);
    return static_cast<float>(LoadElement(tensor.dtype(), tensor.bytes().data()));
  };
  const Range range{read(names.min), read(names.max)};
  ABSL_RETURN_IF_ERROR(CheckRange(range, type, names));
  return range;
}

NamedSpecs ResultSpecs(TensorSpec result) {
  return {{"result", std::move(result)},
          {"result_min", {DType::kFp32, {}}},
          {"result_max", {DType::kFp32, {}}}};
}

void WriteResultRange(Range range, NamedTensors& outputs) {
  outputs.at("result_min").mutable_values<float>()[0] = range.min;
  outputs.at("result_max").mutable_values<float>()[0] = range.max;
}

}  // namespace kiln
