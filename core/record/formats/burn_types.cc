#include "core/record/formats/burn_types.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

struct Spelling {
  BurnType type;
  std::string_view variant;
  std::string_view store;
  std::string_view rust;
};

constexpr Spelling kSpellings[] = {
    {{DType::kFp32}, "F32", "", "f32"},
    {{DType::kFp16}, "F16", "", "half::binary16::f16"},
    {{DType::kBf16}, "BF16", "", "half::bfloat::bf16"},
    {{DType::kFp64}, "F64", "", "f64"},
    {{DType::kInt8}, "I8", "", "i8"},
    {{DType::kInt16}, "I16", "", "i16"},
    {{DType::kInt32}, "I32", "", "i32"},
    {{DType::kInt64}, "I64", "", "i64"},
    {{DType::kUint8}, "U8", "", "u8"},
    {{DType::kUint16}, "U16", "", "u16"},
    {{DType::kUint32}, "U32", "", "u32"},
    {{DType::kUint64}, "U64", "", "u64"},
    {{DType::kBool}, "Bool", "", "bool"},
    {{DType::kFp32, DTypeAlias::kFlex32}, "Flex32", "", "flex32"},
    {{DType::kBool, DTypeAlias::kBoolNative}, "Bool", "Native", "bool"},
    {{DType::kBool, DTypeAlias::kBoolU8}, "Bool", "U8", "bool"},
    {{DType::kBool, DTypeAlias::kBoolU32}, "Bool", "U32", "bool"},
};

// An alias that does not apply to the type is ignored.
const Spelling& SpellingOf(BurnType type) {
  const Spelling* plain = nullptr;
  for (const Spelling& spelling : kSpellings) {
    if (spelling.type.dtype != type.dtype) continue;
    if (spelling.type.alias == type.alias) return spelling;
    if (plain == nullptr) plain = &spelling;
  }
  return *plain;
}

std::string_view LastSegment(std::string_view rust) { return rust.substr(rust.rfind(':') + 1); }

constexpr std::string_view kBase32 = "0123456789abcdefghijklmnopqrstuv";

bool IsBase32Id(std::string_view id) {
  return (id.size() == 10 || id.size() == 13) &&
         id.find_first_not_of(kBase32) == std::string_view::npos;
}

}  // namespace

absl::StatusOr<BurnType> FindBurnType(std::string_view variant, std::string_view store) {
  for (const Spelling& spelling : kSpellings) {
    if (spelling.variant == variant && spelling.store == store) return spelling.type;
  }
  if (variant == "QFloat") {
    return absl::UnimplementedError(
        "it is one of Burn's quantized tensors (QFloat), whose layout differs from version to "
        "version; dequantize the module in Burn and save it again");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "its dtype, ", Quoted(store.empty() ? variant : absl::StrCat(variant, "(", store, ")")),
      ", is none of Burn's"));
}

absl::StatusOr<BurnType> FindBurnType(const RecordNode* field) {
  if (field == nullptr) return absl::InvalidArgumentError("it has no dtype");
  if (const auto* variant = field->As<std::string>()) return FindBurnType(*variant);
  if (field->children().size() != 1) {
    return absl::InvalidArgumentError("its dtype must be the name of a type");
  }
  const RecordNode& variant = field->children().front();
  const auto* store = variant.As<std::string>();
  return FindBurnType(variant.key, store == nullptr ? std::string_view("...") : *store);
}

std::string_view BurnVariant(BurnType type) { return SpellingOf(type).variant; }

std::string_view BurnStore(BurnType type) { return SpellingOf(type).store; }

RecordTensor StoredTensor(std::string path, BurnType type, Shape shape, Buffer data) {
  Tensor tensor({type.stored(), std::move(shape)}, std::move(data));
  if (type.alias == DTypeAlias::kBoolU32) {
    const Tensor words = Convert(tensor, DType::kUint32);
    tensor = Tensor::Allocate({DType::kBool, words.shape()});
    std::ranges::transform(words.values<uint32_t>(), tensor.mutable_values<uint8_t>().begin(),
                           [](uint32_t word) { return word != 0; });
  }
  return {std::move(path), std::move(tensor), "", type.alias};
}

Tensor AsStored(const Tensor& tensor, DTypeAlias alias) {
  if (alias != DTypeAlias::kBoolU32 || tensor.dtype() != DType::kBool) return tensor;
  Tensor words = Tensor::Allocate({DType::kUint32, tensor.shape()});
  std::ranges::copy(tensor.values<uint8_t>(), words.mutable_values<uint32_t>().begin());
  return words;
}

std::optional<DType> FindElementType(const RecordMetadata& metadata, std::string_view key) {
  const auto entry = std::ranges::find(metadata, key, &RecordMetadata::value_type::first);
  if (entry == metadata.end()) return std::nullopt;
  for (const Spelling& spelling : kSpellings) {
    if (LastSegment(spelling.rust) == LastSegment(entry->second)) return spelling.type.dtype;
  }
  return std::nullopt;
}

std::string_view RustName(DType dtype) { return SpellingOf({dtype}).rust; }

int BurnMinorVersion(const Record& record) {
  const int minor = BurnMinorVersion(RecordMetadata{{"version", record.burn_version()}});
  // Builds from Burn's main branch said 0.14 and 0.15 for months while they were 0.13 in all but
  // name. Tensors stopped being lists of numbers before LayerNorm changed.
  return record.encoding().element_lists && minor <= 15 ? std::min(minor, 13) : minor;
}

int BurnMinorVersion(const RecordMetadata& metadata) {
  const auto entry = std::ranges::find(metadata, "version", &RecordMetadata::value_type::first);
  std::string_view version = entry == metadata.end() ? std::string_view() : entry->second;
  int minor = std::numeric_limits<int>::max();
  if (absl::ConsumePrefix(&version, "0.")) {
    std::from_chars(version.data(), version.data() + version.size(), minor);
  }
  return std::max(minor, 0);
}

bool IsGeneratedId(std::string_view id) {
  constexpr std::string_view kUuid = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  return IsBase32Id(id) || std::ranges::equal(id, kUuid, [](char actual, char pattern) {
           return pattern == '-' ? actual == '-' : absl::ascii_isxdigit(actual);
         });
}

// The number's bytes, least significant first, are cut into digits from the top bit of each.
std::string FormatId(uint64_t number) {
  std::string id;
  for (uint64_t bits = __builtin_bswap64(number); id.size() < 13; bits <<= 5) {
    id += kBase32[bits >> 59];
  }
  return id;
}

uint64_t IdNumber(std::string_view id) {
  if (!IsBase32Id(id)) {
    uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, which never changes between runs or builds.
    for (const char byte : id) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return hash;
  }
  uint64_t bits = 0;
  for (size_t i = 0; i < id.size(); ++i) bits |= uint64_t{kBase32.find(id[i])} << 59 >> (5 * i);
  return __builtin_bswap64(bits);
}

}  // namespace kiln
