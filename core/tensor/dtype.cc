#include "core/tensor/dtype.h"

#include <iterator>

namespace kiln {
namespace {

struct Traits {
  std::string_view name;
  size_t size;
};

constexpr Traits kTraits[] = {
    {"FP32", 4},   {"FP16", 2},   {"BF16", 2},  {"FP64", 8},  {"INT8", 1},
    {"INT16", 2},  {"INT32", 4},  {"INT64", 8}, {"UINT8", 1}, {"UINT16", 2},
    {"UINT32", 4}, {"UINT64", 8}, {"BOOL", 1},
};

const Traits& TraitsOf(DType dtype) { return kTraits[static_cast<int>(dtype) - 1]; }

}  // namespace

std::optional<DType> DTypeFromNumber(int number) {
  if (number < 1 || number > std::ssize(kTraits)) return std::nullopt;
  return static_cast<DType>(number);
}

std::string_view Name(DType dtype) { return TraitsOf(dtype).name; }

size_t ElementSize(DType dtype) { return TraitsOf(dtype).size; }

bool IsFloat(DType dtype) { return dtype <= DType::kFp64; }

}  // namespace kiln
