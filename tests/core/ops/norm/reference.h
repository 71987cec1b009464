// The five norms, forward and backward, as plain float64 loops.

#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor/named.h"

namespace kiln::test {

// Outputs by name.
using Expected = std::map<std::string, std::vector<double>>;

// What `op`, in text format, makes of `tensors`.
Expected ReferenceNorm(std::string_view op, const NamedTensors& tensors);

// The shapes of the weights and of the statistics that go with an x.
struct NormShapes {
  Shape weights;
  Shape statistics;
};
NormShapes ShapesFor(std::string_view op, const Shape& x);

// Whether `actual` has just the expected outputs, each within `tolerance` of its largest value.
// A BF16 or FP16 output may also have been rounded, once.
testing::AssertionResult Agrees(const NamedTensors& actual, const Expected& expected,
                                double tolerance = 1e-5);

}  // namespace kiln::test
