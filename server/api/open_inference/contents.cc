#include "server/api/open_inference/contents.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <bit>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "inference/open_inference.pb.h"
#include "server/api/messages.h"
#include "server/api/open_inference/fields.h"

namespace kiln {
namespace {

using Contents = inference::InferTensorContents;
using google::protobuf::io::CodedInputStream;

static_assert(std::endian::native == std::endian::little);

// The field of InferTensorContents that holds `dtype`, or 0 if there is none.
int FieldOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return Contents::kBoolContentsFieldNumber;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
      return Contents::kIntContentsFieldNumber;
    case DType::kInt64:
      return Contents::kInt64ContentsFieldNumber;
    case DType::kUint8:
    case DType::kUint16:
    case DType::kUint32:
      return Contents::kUintContentsFieldNumber;
    case DType::kUint64:
      return Contents::kUint64ContentsFieldNumber;
    case DType::kFp32:
      return Contents::kFp32ContentsFieldNumber;
    case DType::kFp64:
      return Contents::kFp64ContentsFieldNumber;
    default:
      return 0;
  }
}

absl::Status Malformed() { return NotA(inference::ModelInferRequest()); }

// Appends the next varint to `raw`.
absl::Status ReadInteger(CodedInputStream& input, DType dtype, std::string& raw) {
  uint64_t value = 0;
  if (!input.ReadVarint64(&value)) return Malformed();
  if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
  const bool is_signed = FieldOf(dtype) == Contents::kIntContentsFieldNumber;
  const int64_t number = is_signed ? static_cast<int32_t>(value) : static_cast<int64_t>(value);
  const size_t size = ElementSize(dtype);
  // Adding half the range maps a signed type's values onto the unsigned range.
  if (size < 8 && (number + (is_signed ? int64_t{1} << (8 * size - 1) : 0)) >> (8 * size) != 0) {
    return absl::InvalidArgumentError(absl::StrCat(number, " does not fit in ", dtype));
  }
  raw.append(reinterpret_cast<const char*>(&value), size);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<absl::Cord> RawContents(const absl::Cord& contents, DType dtype, size_t max_bytes) {
  const int field = FieldOf(dtype);
  const auto too_many = [&] {
    return absl::InvalidArgumentError(absl::StrCat("its contents have more than the ",
                                                   max_bytes / ElementSize(dtype),
                                                   " elements of its shape"));
  };
  google::protobuf::io::CordInputStream stream(&contents);
  CodedInputStream input(&stream);
  absl::Cord floats;
  std::string integers;
  while (const uint32_t tag = input.ReadTag()) {
    if (field == 0 || FieldNumber(tag) != field) {
      return absl::InvalidArgumentError(
          absl::StrCat("the elements of ", dtype, " go in ",
                       field == 0 ? "raw_input_contents"
                                  : Contents::descriptor()->FindFieldByNumber(field)->name()));
    }
    // A run of elements, or else a single one.
    int size = static_cast<int>(ElementSize(dtype));
    const bool packed = IsDelimited(tag);
    if (packed && !input.ReadVarintSizeAsInt(&size)) return Malformed();
    if (IsFloat(dtype)) {
      absl::Cord run;
      if (!input.ReadCord(&run, size)) return Malformed();
      floats.Append(std::move(run));
    } else {
      const int64_t end = int64_t{input.CurrentPosition()} + (packed ? size : 1);
      while (input.CurrentPosition() < end && integers.size() <= max_bytes) {
        ABSL_RETURN_IF_ERROR(ReadInteger(input, dtype, integers));
      }
    }
    if (floats.size() + integers.size() > max_bytes) return too_many();
  }
  if (input.CurrentPosition() != contents.size()) return Malformed();
  return IsFloat(dtype) ? std::move(floats) : absl::Cord(std::move(integers));
}

}  // namespace kiln
