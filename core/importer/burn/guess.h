// What a record's modules probably are. A record does not store its modules' types, so the server
// never relies on this. Thread-safe.

#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/record/record.h"

namespace kiln {

// Whether the format drops the names of constants, and of the Options that are absent.
inline bool StoresOnlyPaths(RecordFormat format) {
  return format == RecordFormat::kBurnpack || format == RecordFormat::kSafetensors;
}

// Burn's name for the module with the fields of `node`, such as "LayerNorm", or all the names that
// fit those fields, such as "Linear or Embedding". Empty if they fit none.
std::string GuessModule(const Record& record, const RecordNode& node);

struct PositionalGuess {
  std::string kind;  // As GuessModule() gives it.
  size_t tensors = 1;
};

// The module that starts `tensors`, judged without names. There must be at least one tensor.
PositionalGuess GuessModuleAtFront(std::span<const RecordTensor> tensors);

// Whether `node` is an InstanceNorm of Burn 0.13, which keeps its weights in a GroupNorm that is
// its only field.
bool IsNestedInstanceNorm(const Record& record, const RecordNode& node);

}  // namespace kiln
