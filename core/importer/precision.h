// The words for the type in which an imported model multiplies.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/tensor/dtype.h"

namespace kiln {

// `word` may be in either letter case.
inline absl::StatusOr<DType> ParsePrecision(std::string_view word) {
  if (absl::EqualsIgnoreCase(word, "f32")) return DType::kFp32;
  if (absl::EqualsIgnoreCase(word, "bf16")) return DType::kBf16;
  if (absl::EqualsIgnoreCase(word, "int8")) return DType::kInt8;
  return Invalid("expected f32, bf16 or int8, not ", Quoted(word));
}

}  // namespace kiln
