// Recognizes the pieces of a bincode record: whole numbers, text and tensors.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/record/builder.h"
#include "core/record/formats/burn_types.h"
#include "core/record/input.h"
#include "core/record/syntax/document.h"

namespace kiln {

// Each of these takes its value from the front of `rest`. After a failure `rest` is unspecified.
std::optional<uint64_t> TakeVarint(std::string_view& rest);
std::optional<std::string_view> TakeBytes(std::string_view& rest);  // With its length before it.

// Bytes that are consistent with being a tensor. Nothing has been decoded or allocated yet.
struct BincodeTensor {
  enum class Elements : uint8_t { kRaw, kFixedWidthList, kVarintList };

  Elements elements;
  std::string_view data;
  Sizes shape;
  BurnType type;           // Unset for kVarintList, whose values decide it.
  bool quantized = false;  // If so, Decode() only refuses it.
  std::string_view rest;   // What follows the tensor.
};

// Not thread-safe.
class BincodeTensors {
 public:
  // `metadata` must name a float type.
  explicit BincodeTensors(const RecordMetadata& metadata);

  // The tensor at the front of `rest`, if one is there. Takes time linear in its length.
  std::optional<BincodeTensor> Match(std::string_view rest) const;

  // Like Match(), for a tensor with no id before it: accepts only floats, in a shape that is not
  // empty. With `quickly` it takes constant time, but misses the 16-bit floats of Burn 0.13 and
  // earlier.
  std::optional<BincodeTensor> MatchFloats(std::string_view rest, bool quickly) const;

  // Adds a match to the record. The first one settles the encoding of the others. 16-bit numbers
  // may be integers only if `is_parameter`.
  absl::Status Decode(const BincodeTensor& match, std::string_view id, bool is_parameter,
                      const Bytes& content, RecordBuilder& builder);

 private:
  std::optional<BincodeTensor> MatchRaw(std::string_view rest) const;
  std::optional<BincodeTensor> MatchList(std::string_view rest, bool as_varints) const;
  Tensor DecodeVarints(std::string_view data, Shape shape, bool is_parameter) const;

  DType float_type_;
  DType int_type_;
  int minor_version_;
  bool may_be_raw_;
  bool may_be_listed_;
};

}  // namespace kiln
