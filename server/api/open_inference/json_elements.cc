#include "server/api/open_inference/json_elements.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

static_assert(std::endian::native == std::endian::little);

bool IsSignedInteger(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kInt16 || dtype == DType::kInt32 ||
         dtype == DType::kInt64;
}

class ElementReader {
 public:
  explicit ElementReader(const TensorSpec& spec)
      : spec_(spec), element_bytes_(ElementSize(spec.dtype)), all_bytes_(spec.bytes()) {
    raw_.reserve(all_bytes_);
  }

  absl::StatusOr<absl::Cord> Read(JsonValue& data) && {
    const bool scalar = spec_.rank() == 0 && data.kind() != JsonValue::Kind::kArray;
    ABSL_RETURN_IF_ERROR(scalar ? ReadOne(data) : ReadList(data, 0));
    if (raw_.size() == all_bytes_) return absl::Cord(std::move(raw_));
    return Invalid(data.Place(), " has ", raw_.size() / element_bytes_, " elements, but ", spec_,
                   " has ", spec_.elements());
  }

 private:
  absl::Status ReadList(JsonValue& list, int axis) {
    int64_t count = 0;
    ABSL_RETURN_IF_ERROR(list.ForEach([&](JsonValue& item) {
      if (count++ == 0 && axis == 0) nested_ = item.kind() == JsonValue::Kind::kArray;
      return nested_ && axis + 1 < spec_.rank() ? ReadList(item, axis + 1) : ReadOne(item);
    }));
    if (!nested_ || count == spec_.shape[axis]) return absl::OkStatus();
    return Invalid(list.Place(), " has ", count, " items, but axis ", axis, " of ", spec_, " has ",
                   spec_.shape[axis]);
  }

  absl::Status ReadOne(JsonValue& item) {
    if (raw_.size() == all_bytes_) {
      return Invalid(item.Place(), " is past the ", spec_.elements(), " elements of ", spec_);
    }
    uint64_t bits = 0;
    ABSL_ASSIGN_OR_RETURN(const bool fits, ReadBits(item, bits));
    if (!fits) return item.MustBe(absl::StrCat("within the range of ", spec_.dtype));
    raw_.append(reinterpret_cast<const char*>(&bits), element_bytes_);
    return absl::OkStatus();
  }

  // Returns whether the type can hold the value.
  absl::StatusOr<bool> ReadBits(JsonValue& item, uint64_t& bits) const {
    const DType dtype = spec_.dtype;
    const int unused_bits = 64 - 8 * element_bytes_;
    if (IsFloat(dtype)) {
      double value = 0;
      ABSL_RETURN_IF_ERROR(item.Read(value));
      auto* bytes = reinterpret_cast<std::byte*>(&bits);
      StoreFloat(dtype, value, bytes);
      return !std::isfinite(value) || std::isfinite(LoadElement(dtype, bytes));
    }
    if (dtype == DType::kBool) {
      bool value = false;
      ABSL_RETURN_IF_ERROR(item.Read(value));
      bits = value ? 1 : 0;
      return true;
    }
    if (IsSignedInteger(dtype)) {
      int64_t value = 0;
      ABSL_RETURN_IF_ERROR(item.Read(value));
      bits = value;
      return value << unused_bits >> unused_bits == value;
    }
    ABSL_RETURN_IF_ERROR(item.Read(bits));
    return bits << unused_bits >> unused_bits == bits;
  }

  const TensorSpec& spec_;
  const size_t element_bytes_;
  const size_t all_bytes_;
  std::string raw_;
  bool nested_ = false;
};

template <typename T>
T ElementAt(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof(T));
  return value;
}

void WriteElement(DType dtype, const std::byte* data, JsonWriter& json) {
  if (dtype == DType::kInt64) {
    json.Value(ElementAt<int64_t>(data));
  } else if (dtype == DType::kUint64) {
    json.Value(ElementAt<uint64_t>(data));
  } else if (const double value = LoadElement(dtype, data); dtype == DType::kFp64) {
    json.Value(value);
  } else if (IsFloat(dtype)) {
    json.Value(static_cast<float>(value));
  } else if (dtype == DType::kBool) {
    json.Value(value != 0);
  } else {
    json.Value(static_cast<int64_t>(value));
  }
}

}  // namespace

absl::StatusOr<absl::Cord> ReadElements(JsonValue& data, const TensorSpec& spec) {
  return ElementReader(spec).Read(data);
}

void WriteElements(const Tensor& tensor, JsonWriter& json) {
  const size_t step = ElementSize(tensor.dtype());
  const auto bytes = tensor.bytes();
  json.BeginArray();
  for (size_t at = 0; at < bytes.size(); at += step) WriteElement(tensor.dtype(), &bytes[at], json);
  json.EndArray();
}

size_t MostElementsText(const TensorSpec& spec) {
  // With the sign and the comma.
  const size_t each = spec.dtype == DType::kFp64 ? 26
                      : IsFloat(spec.dtype)      ? 18
                                                 : 3 * ElementSize(spec.dtype) + 3;
  return spec.elements() * each;
}

}  // namespace kiln
