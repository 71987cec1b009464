// What a quantized tensor's codes mean: TensorFlow's MIN_FIRST ranges. Thread-safe.

#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/tensor/named.h"

namespace kiln {

namespace v1 {
enum QuantizedType : int;
}

// UINT8, INT8 or INT32; `otherwise` if `type` is unspecified.
DType CodeType(v1::QuantizedType type, DType otherwise);

// The lowest code of UINT8, INT8 or INT32, and how many codes it has.
inline double LowestCode(DType type) {
  return type == DType::kUint8 ? 0 : type == DType::kInt8 ? INT8_MIN : INT32_MIN;
}
inline double CodeCount(DType type) { return type == DType::kInt32 ? 0x1p32 : 0x1p8; }

struct Range {
  float min = 0;
  float max = 0;
};

// The tensors or attributes that hold the ends of a range.
struct RangeNames {
  std::string_view min;
  std::string_view max;
};

// The evenly spaced values that codes stand for. A level counts codes from the type's lowest.
struct Grid {
  // Of a range that CheckRange() accepts. The base is `range.min` rounded to a whole number of
  // steps, which makes 0 one of the values; each rounding on the way is TensorFlow's.
  Grid(Range range, DType type);

  double Value(double level) const { return base + level * step; }

  double base;
  // 0 if the range is a single value.
  double step;
};

// Refuses a range that is reversed or not finite, or whose grid of `type` FP32 cannot hold.
absl::Status CheckRange(Range range, DType type, RangeNames names);

// Refuses one end of a range without the other.
absl::Status CheckBothOrNeither(bool has_min, bool has_max, RangeNames names);

// Checks that each end is one float, of any type and rank.
absl::Status CheckRangeSpecs(const NamedSpecs& tensors, RangeNames names);

// The checked range in tensors whose specs CheckRangeSpecs() has accepted.
absl::StatusOr<Range> ReadRange(const NamedTensors& tensors, DType type, RangeNames names);

// The outputs result, result_min and result_max.
NamedSpecs ResultSpecs(TensorSpec result);
void WriteResultRange(Range range, NamedTensors& outputs);

}  // namespace kiln
