// Running one op in a test, and making and comparing its tensors.

#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/op.h"
#include "core/tensor/buffer_pool.h"
#include "core/tensor/named.h"

namespace kiln::test {

// `text` is as `kiln op` takes it: "layer_norm { epsilon: 0.1 }".
v1::Op ParseOp(std::string_view text);

// Runs ops as the server does, keeping its caches from one run to the next.
class OpRunner {
 public:
  // Sends `tensors`, weights among them. The outputs are filled with 0xFF bytes beforehand, so an
  // element that the op fails to write shows.
  absl::StatusOr<NamedTensors> Run(std::string_view op, const NamedTensors& tensors);

  int threads = 1;
  // Whether the first output overwrites a copy of an input, where the op allows that.
  bool in_place = false;
  OpLimits limits;
  std::function<absl::Status()> proceed = absl::OkStatus;
  BufferPool buffers{16 << 20};
  PrimitiveCache primitives{64 << 20};
  // oneDNN's names for the implementations that any run has used, such as "jit:uni".
  std::set<std::string> implementations;
  // Of the last run.
  std::vector<Warning> warnings;
};

// `values`, rounded to a float type or cast to an integer one.
Tensor MakeTensor(DType dtype, Shape shape, const std::vector<double>& values);

// Normally distributed floats, the same for the same seed.
Tensor RandomTensor(DType dtype, Shape shape, uint32_t seed, double mean = 0, double deviation = 1);

std::vector<double> Doubles(const Tensor& tensor);

// Whether no element is further from `expected` than `tolerance` times the largest of `expected`.
// A NaN is close only to a NaN.
testing::AssertionResult IsClose(const Tensor& actual, std::span<const double> expected,
                                 double tolerance);

}  // namespace kiln::test
