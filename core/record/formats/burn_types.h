// How Burn spells element types and parameter ids.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/record/builder.h"
#include "core/record/input.h"
#include "core/record/record.h"

namespace kiln {

struct BurnType {
  DType dtype;
  DTypeAlias alias = DTypeAlias::kNone;

  // The type in which the elements lie in the file.
  DType stored() const {
    return dtype == DType::kBool && alias == DTypeAlias::kBoolU32 ? DType::kUint32 : dtype;
  }
};

// The type that a variant of Burn's DType names, such as "F32". From Burn 0.21 the variant Bool
// holds a `store`: "Native", "U8" or "U32".
absl::StatusOr<BurnType> FindBurnType(std::string_view variant, std::string_view store = "");

// The same for a tensor's `dtype` field, which may be missing.
absl::StatusOr<BurnType> FindBurnType(const RecordNode* field);

// The inverses of FindBurnType().
std::string_view BurnVariant(BurnType type);
std::string_view BurnStore(BurnType type);

// The entry for a tensor whose elements lie at `data` as `type.stored()`.
RecordTensor StoredTensor(std::string path, BurnType type, Shape shape, Buffer data);

// The inverse of StoredTensor().
Tensor AsStored(const Tensor& tensor, DTypeAlias alias);

// The element type that `metadata` gives under `key`, "float" or "int", by its name in Rust.
std::optional<DType> FindElementType(const RecordMetadata& metadata, std::string_view key);
std::string_view RustName(DType dtype);

// Whether its format keeps the whole module by name, with its constants and its parameters' ids.
inline bool HasTree(const Record& record) {
  return record.format() == RecordFormat::kNamedMessagePack ||
         record.format() == RecordFormat::kJson;
}

// The N of the version "0.N.x"; a large number for anything later or unreadable.
int BurnMinorVersion(const RecordMetadata& metadata);
// Likewise of the Burn that saved the record, or that saved the one that it was converted from.
int BurnMinorVersion(const Record& record);

// Whether Burn could have generated `id`: a UUID up to 0.13, then 10 digits of base 32, then 13.
bool IsGeneratedId(std::string_view id);

// An id as text, and as the number that burnpack stores. Burn 0.15 and later agree on the number
// for their own ids and those of 0.14. Any other id gets a number that depends on it alone.
std::string FormatId(uint64_t number);
uint64_t IdNumber(std::string_view id);

// Up to 0.13 a tensor names no type, and both integers and 16-bit floats are stored as whole
// numbers. Returns whether a parameter holds integers, given its `largest` number. Read as FP16,
// numbers below 1024 all lie between 0 and 2^-14, which is never true of trained weights.
inline bool IsSmallInteger(uint64_t largest) { return largest > 0 && largest < 1024; }

}  // namespace kiln
