#include "core/ops/linear/largest.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/mask.h"
#include "core/ops/parallel.h"

namespace kiln {
namespace {

// Enough that reading the weights for each block costs little.
constexpr int64_t kTokensAtOnce = 96;

Ports LargestPorts() {
  return {{.name = "x"},
          {.name = "mask_pad", .optional = true},
          {.name = "mask_keep", .optional = true}};
}

template <bool kKeepsAxis>
absl::StatusOr<Outline> InferLargest(const Module& layer, const NamedSpecs& inputs,
                                     const OpLimits& limits) {
  const Shape& x = inputs.at("x").shape;
  for (const char* mask : {"mask_pad", "mask_keep"}) {
    ABSL_RETURN_IF_ERROR(CheckMask(inputs, mask, {x[0], x[1]}));
  }
  const int64_t positions = dense::BoundedProduct({x[0], x[1]});
  const int64_t block = std::min(positions, kTokensAtOnce);
  ABSL_ASSIGN_OR_RETURN(Outline outline,
                        layer.Infer({{"x", {DType::kFp32, {block, x[2]}}}}, limits));
  Shape& y = outline.outputs.at("y").shape;
  const int64_t width = y.back();
  outline.scratch_bytes +=
      dense::BoundedProduct({block, x[2] + width, 4}) + positions * (1 + sizeof(int64_t));
  y = kKeepsAxis ? Shape{x[0], 1, width} : Shape{x[0], width};
  return outline;
}

// A NaN wins, as in `max_dim`.
void KeepLargest(const float* values, int64_t count, float* largest) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    largest[i] = values[i] > largest[i] || std::isnan(values[i]) ? values[i] : largest[i];
  }
}

absl::Status RunLargest(const Module& layer, const NamedTensors& inputs, NamedTensors& outputs,
                        Context& context) {
  const Shape& shape = inputs.at("x").shape();
  const int64_t width = outputs.at("y").shape().back();
  const float* x = dense::FloatsOf(inputs, "x");
  const std::span<float> y = outputs.at("y").mutable_values<float>();
  std::ranges::fill(y, -std::numeric_limits<float>::infinity());
  std::vector<uint8_t> padding(shape[0] * shape[1]);
  ReadPadding(inputs, 0, padding);
  std::vector<int64_t> tokens;
  tokens.reserve(padding.size());
  for (int64_t row = 0; row < std::ssize(padding); ++row) {
    if (padding[row] == 0) tokens.push_back(row);
  }
  if (tokens.empty()) return absl::OkStatus();

  const int64_t most = std::min(std::ssize(tokens), kTokensAtOnce);
  Tensor gathered = context.buffers.Allocate({DType::kFp32, {most, shape[2]}});
  const Tensor products = context.buffers.Allocate({DType::kFp32, {most, width}});
  for (std::span<const int64_t> left = tokens; !left.empty();) {
    ABSL_RETURN_IF_ERROR(context.proceed());
    const int64_t count = std::min(std::ssize(left), most);
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(x + left[i] * shape[2], shape[2], dense::MutableFloats(gathered) + i * shape[2]);
    }
    NamedTensors block = {{"y", Tensor({DType::kFp32, {count, width}}, products.buffer())}};
    ABSL_RETURN_IF_ERROR(layer.Run(
        {{"x", Tensor({DType::kFp32, {count, shape[2]}}, gathered.buffer())}}, block, context));
    const int threads = ThreadsFor(count * width, context.threads, kElementsPerThread);
    ParallelFor(threads, width, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < count; ++i) {
        KeepLargest(&products.values<float>()[i * width + begin], end - begin,
                    &y[left[i] / shape[1] * width + begin]);
      }
    });
    left = left.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace

const OuterOp kLargestOverTokens = {LargestPorts, InferLargest<true>, RunLargest};
const OuterOp kLargestOverTokensSqueezed = {LargestPorts, InferLargest<false>, RunLargest};

}  // namespace kiln
