// A caller's float tensors, brought into aligned FP32 buffers.

#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/optimizer/budget.h"
#include "core/tensor/tensor.h"
#include "kiln/v1/tensor.pb.h"

namespace kiln::train {

// A tensor, with statistics that are gathered during the copy, while each block is in the CPU's
// cache, so that nothing need read it again.
struct Received {
  // For values that the server computed. It has no fingerprint.
  static Received Of(Tensor values);

  Tensor values;
  // Infinite if a value is not finite.
  float peak = 0;
  // The sum of their squares, if it was asked for.
  double squares = 0;
  // A hash of the type, the shape and the bytes as they were sent. Valid only within this process.
  size_t fingerprint = 0;
};

// The spec that `tensor` will have once received. Fails unless its type is a float type and its
// data fills its shape.
absl::StatusOr<TensorSpec> CheckFloats(const v1::Tensor& tensor, const Budget& budget);

// Each of `tensors` must have passed CheckFloats(). It takes their data.
std::vector<Received> Receive(std::span<v1::Tensor* const> tensors, bool with_squares,
                              const Budget& budget);

// Puts an FP32 tensor into `message`. The message shares its buffer.
void Send(std::string_view name, const Tensor& values, v1::Tensor& message);

}  // namespace kiln::train
