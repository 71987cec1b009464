// The layouts, types and fusions in which an op must give what its plain reference does.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/ops.h"

namespace kiln::test {

// The halves are summed in FP32 and rounded once, which costs half a unit in their last place.
double Tolerance(DType dtype);

// "2 1 : 5 6" is [[5], [6]].
Tensor ParseTensor(DType dtype, const std::string& text);

// These two, and AnyForm(), are for the body of an rc::check().
int64_t Between(int64_t least, int64_t most);
// Mostly small, and now and then large enough to be cut into blocks.
int64_t AnySize(int64_t small, int64_t large);

// The channels-first y of an op without fusion, in float64.
using PlainReference = std::function<std::vector<double>(const NamedTensors& tensors)>;

struct Form {
  bool channels_last = false;
  DType dtype = DType::kFp32;
  // Names of activations, or empty.
  std::string before;
  std::string after;
  bool residual = false;
  bool bf16 = false;

  // Runs `op` in this form. `op`, `tensors` and `y` are plain: channels-first, with no fusion.
  testing::AssertionResult Matches(OpRunner& runner, std::string op, NamedTensors tensors,
                                   const Shape& y, const PlainReference& reference) const;
};

// Also sets the runner's threads, and whether it works in place.
Form AnyForm(OpRunner& runner, bool fused);

}  // namespace kiln::test
