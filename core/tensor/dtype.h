// The types of tensor elements.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

// Numbered as kiln.v1.DataType is, so that reading a record needs no protobuf.
enum class DType : uint8_t {
  kFp32 = 1,
  kFp16,
  kBf16,
  kFp64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kBool,
};

// The type that kiln.v1.DataType gives this number, if any.
std::optional<DType> DTypeFromNumber(int number);

// The name that users see, such as "FP32".
std::string_view Name(DType dtype);

size_t ElementSize(DType dtype);

bool IsFloat(DType dtype);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(Name(dtype));
}

}  // namespace kiln
