// A tensor is a count of bytes, the bytes, a shape and the index of a dtype. Up to Burn 0.13 it is
// a count of elements, the elements and a shape; f32 and f64 have their own width there, a bool is
// one byte, and integers (in zigzag) and the bits of 16-bit floats are varints.

#include "core/record/formats/bincode_tensor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

// Well past --max-rank's default, so that such a tensor is found and then refused by name.
constexpr uint64_t kMaxShapeLength = 32;

// Burn's DType in the order of its variants, each with the minor version that added it.
constexpr std::pair<std::string_view, int> kVariants[] = {
    {"F64", 0}, {"F32", 0},  {"Flex32", 17}, {"F16", 0},  {"BF16", 0},
    {"I64", 0}, {"I32", 0},  {"I16", 0},     {"I8", 0},   {"U64", 0},
    {"U32", 0}, {"U16", 16}, {"U8", 0},      {"Bool", 0}, {"QFloat", 0},
};
constexpr std::string_view kBoolStores[] = {"Native", "U8", "U32"};
constexpr int kFirstWithBoolStores = 21;

// Empty if there is none.
std::string_view VariantAt(uint64_t index, int minor_version) {
  for (const auto& [variant, since] : kVariants) {
    if (since <= minor_version && index-- == 0) return variant;
  }
  return "";
}

std::optional<Sizes> TakeShape(std::string_view& rest) {
  const std::optional<uint64_t> rank = TakeVarint(rest);
  if (!rank.has_value() || *rank > kMaxShapeLength) return std::nullopt;
  Sizes shape;
  while (shape.size() < *rank) {
    const std::optional<uint64_t> size = TakeVarint(rest);
    if (!size.has_value()) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

// Whether `factor` times all the sizes is `total`.
bool MultipliesTo(const Sizes& shape, uint64_t factor, uint64_t total) {
  for (const uint64_t size : shape) {
    if (__builtin_mul_overflow(factor, size, &factor)) return false;
  }
  return factor == total;
}

}  // namespace

std::optional<uint64_t> TakeVarint(std::string_view& rest) {
  constexpr uint8_t kFirstMarker = 251;  // 251, 252 and 253 come before a u16, a u32 and a u64.
  if (rest.empty()) return std::nullopt;
  const auto first = static_cast<uint8_t>(rest[0]);
  rest.remove_prefix(1);
  if (first < kFirstMarker) return first;
  const size_t width = size_t{2} << (first - kFirstMarker);
  uint64_t value = 0;
  if (width > sizeof value || width > rest.size()) return std::nullopt;
  std::memcpy(&value, rest.data(), width);
  rest.remove_prefix(width);
  return value;
}

std::optional<std::string_view> TakeBytes(std::string_view& rest) {
  const std::optional<uint64_t> size = TakeVarint(rest);
  if (!size.has_value() || *size > rest.size()) return std::nullopt;
  const std::string_view bytes = rest.substr(0, *size);
  rest.remove_prefix(*size);
  return bytes;
}

BincodeTensors::BincodeTensors(const RecordMetadata& metadata)
    : float_type_(*FindElementType(metadata, "float")),
      int_type_(FindElementType(metadata, "int").value_or(DType::kInt64)),
      minor_version_(BurnMinorVersion(metadata)),
      // Builds of Burn's main branch said 0.14 or 0.15 both before and after raw bytes replaced
      // lists.
      may_be_raw_(minor_version_ >= 14),
      may_be_listed_(minor_version_ <= 15) {}

std::optional<BincodeTensor> BincodeTensors::Match(std::string_view rest) const {
  std::optional<BincodeTensor> raw = MatchRaw(rest);
  // A quantized tensor's size cannot be checked against its shape, so any other match is likelier.
  if (raw.has_value() && !raw->quantized) return raw;
  std::optional<BincodeTensor> list = MatchList(rest, false);
  if (!list.has_value()) list = MatchList(rest, true);
  return list.has_value() ? list : raw;
}

std::optional<BincodeTensor> BincodeTensors::MatchFloats(std::string_view rest,
                                                         bool quickly) const {
  std::optional<BincodeTensor> match = MatchRaw(rest);
  if (match.has_value() && (match->quantized || !IsFloat(match->type.dtype))) match.reset();
  if (!match.has_value()) match = MatchList(rest, false);
  if (!match.has_value() && !quickly && ElementSize(float_type_) == 2)
    match = MatchList(rest, true);
  if (match.has_value() && (match->data.empty() || match->shape.empty())) match.reset();
  return match;
}

std::optional<BincodeTensor> BincodeTensors::MatchRaw(std::string_view rest) const {
  if (!may_be_raw_) return std::nullopt;
  const std::optional<std::string_view> data = TakeBytes(rest);
  if (!data.has_value()) return std::nullopt;
  const std::optional<Sizes> shape = TakeShape(rest);
  // A run of zeros in a list of elements would pass for a scalar.
  if (!shape.has_value() || (shape->empty() && may_be_listed_)) return std::nullopt;
  const std::optional<uint64_t> index = TakeVarint(rest);
  if (!index.has_value()) return std::nullopt;

  // A build from the main branch has the next release's number, but may lack its new variant.
  for (const int version : {minor_version_, minor_version_ - 1}) {
    const std::string_view variant = VariantAt(*index, version);
    if (variant.empty()) continue;
    BincodeTensor match{BincodeTensor::Elements::kRaw, *data, *shape, {float_type_},
                        variant == "QFloat",           rest};
    if (match.quantized) return match;
    std::string_view store;
    if (variant == "Bool" && version >= kFirstWithBoolStores) {
      const std::optional<uint64_t> kind = TakeVarint(match.rest);
      if (!kind.has_value() || *kind >= std::size(kBoolStores)) continue;
      store = kBoolStores[*kind];
    }
    match.type = *FindBurnType(variant, store);
    // A recorder converts every float tensor to its own type.
    if (IsFloat(match.type.dtype) && match.type.dtype != float_type_) continue;
    if (MultipliesTo(*shape, ElementSize(match.type.stored()), data->size())) return match;
  }
  return std::nullopt;
}

std::optional<BincodeTensor> BincodeTensors::MatchList(std::string_view rest,
                                                       bool as_varints) const {
  const size_t width = ElementSize(float_type_);
  if (!may_be_listed_ || (width == 2 && !as_varints)) return std::nullopt;
  const std::optional<uint64_t> count = TakeVarint(rest);
  if (!count.has_value() || *count > rest.size() / (as_varints ? 1 : width)) return std::nullopt;
  const std::string_view start = rest;
  if (as_varints) {
    for (uint64_t i = 0; i < *count; ++i) {
      if (!TakeVarint(rest).has_value()) return std::nullopt;
    }
  } else {
    rest.remove_prefix(*count * width);
  }
  const std::string_view data = start.substr(0, start.size() - rest.size());
  const std::optional<Sizes> shape = TakeShape(rest);
  if (!shape.has_value() || shape->empty() || !MultipliesTo(*shape, 1, *count)) return std::nullopt;
  using enum BincodeTensor::Elements;
  return BincodeTensor{
      as_varints ? kVarintList : kFixedWidthList, data, *shape, {float_type_}, false, rest};
}

// The file does not say what the numbers are, so their range decides.
Tensor BincodeTensors::DecodeVarints(std::string_view data, Shape shape, bool is_parameter) const {
  uint64_t largest = 0;
  for (std::string_view rest = data; !rest.empty();) largest = std::max(largest, *TakeVarint(rest));
  DType dtype = DType::kInt64;
  if (ElementSize(float_type_) == 2 && largest <= UINT16_MAX &&
      !(is_parameter && IsSmallInteger(largest))) {
    dtype = float_type_;
  } else if (largest == 1) {
    dtype = DType::kBool;
  } else if ((int_type_ == DType::kInt16 && largest <= UINT16_MAX) ||
             (int_type_ == DType::kInt32 && largest <= UINT32_MAX)) {
    dtype = int_type_;
  }
  const bool is_zigzag = !IsFloat(dtype) && dtype != DType::kBool;
  const size_t width = ElementSize(dtype);
  Tensor tensor = Tensor::Allocate({dtype, std::move(shape)});
  for (std::byte* target = tensor.buffer().get(); !data.empty(); target += width) {
    uint64_t bits = *TakeVarint(data);
    if (is_zigzag) bits = (bits >> 1) ^ -(bits & 1);
    std::memcpy(target, &bits, width);
  }
  return tensor;
}

absl::Status BincodeTensors::Decode(const BincodeTensor& match, std::string_view id,
                                    bool is_parameter, const Bytes& content,
                                    RecordBuilder& builder) {
  may_be_raw_ = match.elements == BincodeTensor::Elements::kRaw;
  may_be_listed_ = builder.encoding().element_lists = !may_be_raw_;
  const std::string path = absl::StrCat(builder.tensors().size());
  if (match.quantized) return AboutTensor(path, FindBurnType("QFloat").status());

  const bool is_varints = match.elements == BincodeTensor::Elements::kVarintList;
  absl::StatusOr<TensorSpec> spec =
      builder.CheckSpec(is_varints ? DType::kInt64 : match.type.stored(), match.shape);
  if (!spec.ok()) return AboutTensor(path, spec.status());
  RecordTensor entry =
      is_varints ? RecordTensor{path, DecodeVarints(match.data, spec->shape, is_parameter)}
                 : StoredTensor(path, match.type, spec->shape, content.Share(match.data).data);
  entry.id = id;
  return builder.Add(std::move(entry));
}

}  // namespace kiln
