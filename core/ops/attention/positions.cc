// The two ways to tell a model where each token is: `positions`, for an embedding to look up, and
// `positional_encoding`.

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/registry.h"
#include "core/tensor/convert.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

constexpr int64_t kLargestStart = int64_t{1} << 32;

class PositionsKernel : public Kernel {
 public:
  explicit PositionsKernel(const v1::Positions& options) : start_(options.start()) {
    if (options.has_pad_token()) pad_token_ = options.pad_token();
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& /*context*/) const override {
    const Tensor& x = inputs.at("x");
    const size_t id_bytes = ElementSize(x.dtype());
    const int64_t length = x.shape()[1];
    const std::span<int64_t> y = outputs.at("y").mutable_values<int64_t>();
    for (size_t first = 0; first < y.size(); first += length) {
      int64_t next = start_;
      for (size_t i = first; i < first + length; ++i) {
        const bool padding =
            pad_token_ && LoadElement(x.dtype(), x.buffer().get() + i * id_bytes) == *pad_token_;
        y[i] = padding ? start_ - 1 : next++;
      }
    }
    return absl::OkStatus();
  }

 private:
  const int64_t start_;
  std::optional<double> pad_token_;
};

absl::StatusOr<Outline> InferPositions(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const v1::Positions& options = op.positions();
  const TensorSpec& x = tensors.at("x");
  if (options.start() < 0 || options.start() > kLargestStart) {
    return Invalid("start must be from 0 to ", kLargestStart, ", but is ", options.start());
  }
  if (x.rank() < 2) return Invalid("x must be [batch, length, ...], but is ", x);
  if (options.has_pad_token() && (IsFloat(x.dtype) || x.rank() != 2)) {
    return Invalid("with pad_token, x must be integers [batch, length], but is ", x);
  }
  return Outline{.outputs = {{"y", {DType::kInt64, {x.shape[0], x.shape[1]}}}}};
}

absl::StatusOr<std::unique_ptr<Kernel>> PreparePositions(const v1::Op& op,
                                                         const NamedTensors& /*weights*/,
                                                         Context& /*context*/) {
  return std::make_unique<PositionsKernel>(op.positions());
}

// A larger table of sinusoids is made for each run.
constexpr size_t kLargestKeptTable = 4 << 20;

v1::PositionalEncoding EncodingOptions(const v1::Op& op) {
  v1::PositionalEncoding options;
  options.set_max_sequence_size(5000);
  options.set_max_timescale(10000);
  options.MergeFrom(op.positional_encoding());
  return options;
}

// The angles are FP32, as Burn's are: far along a sequence, their rounding shows.
Tensor Sinusoids(int64_t length, int64_t width, int64_t timescale) {
  Tensor table = Tensor::Allocate({DType::kFp32, {length, width}});
  float* values = MutableFloats(table);
  const float step = -std::log(static_cast<float>(timescale)) / width;
  for (int64_t column = 0; column < width; column += 2) {
    const float frequency = std::exp(column * step);
    for (int64_t position = 0; position < length; ++position) {
      values[position * width + column] = std::sin(frequency * position);
      values[position * width + column + 1] = std::cos(frequency * position);
    }
  }
  return table;
}

class EncodingKernel : public Fp32Kernel {
 public:
  explicit EncodingKernel(int64_t timescale) : timescale_(timescale) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& /*context*/) const override {
    Tensor& output = outputs.at("y");
    const Tensor table = TableFor(output.shape()[1], output.shape()[2]);
    const float* sinusoids = table.values<float>().data();
    const float* x = FloatsOf(inputs, "x");
    float* y = MutableFloats(output);
    const int64_t count = output.shape()[1] * output.shape()[2];
    for (int64_t first = 0, end = output.elements(); first < end; first += count) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) y[first + i] = x[first + i] + sinusoids[i];
    }
    return absl::OkStatus();
  }

  // It has at least `length` rows.
  Tensor TableFor(int64_t length, int64_t width) const {
    {
      absl::MutexLock lock(mutex_);
      const Shape& kept = table_.shape();
      if (kept[0] >= length && kept.back() == width) return table_;
    }
    Tensor table = Sinusoids(length, width, timescale_);
    absl::MutexLock lock(mutex_);
    if (table.bytes().size() <= kLargestKeptTable) table_ = table;
    return table;
  }

  const int64_t timescale_;
  mutable absl::Mutex mutex_;
  mutable Tensor table_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<Outline> InferEncoding(const v1::Op& op, const NamedSpecs& tensors,
                                      const OpLimits& /*limits*/) {
  const v1::PositionalEncoding options = EncodingOptions(op);
  const TensorSpec& x = tensors.at("x");
  if (options.max_sequence_size() < 1 || options.max_timescale() < 1) {
    return Invalid("max_sequence_size and max_timescale must be at least 1, but are ",
                   options.max_sequence_size(), " and ", options.max_timescale());
  }
  ABSL_RETURN_IF_ERROR(CheckData("x", x, x.rank() == 3, "[batch, length, d_model]"));
  if (x.shape[2] != kUnknownSize && x.shape[2] % 2 != 0) {
    return Invalid("d_model must be even, but x is ", x);
  }
  if (x.shape[1] > options.max_sequence_size()) {
    return Invalid("the sequence is too long: x is ", x, ", but max_sequence_size is ",
                   options.max_sequence_size());
  }
  Outline outline = {.outputs = {{"y", x}}, .in_place = "x"};
  outline.scratch_bytes = BoundedProduct({x.shape[1], x.shape[2], 4});
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareEncoding(const v1::Op& op,
                                                        const NamedTensors& /*weights*/,
                                                        Context& /*context*/) {
  return std::make_unique<EncodingKernel>(EncodingOptions(op).max_timescale());
}

int64_t FirstPosition(const v1::Op& op) { return op.positions().start(); }

std::optional<int64_t> LastPosition(const OpNode& node) {
  const v1::Positions& options = node.op.positions();
  if (options.has_pad_token()) return std::nullopt;
  return options.start() + std::max<int64_t>(node.y()[1], 1) - 1;
}

const RegisteredOp kPositions(v1::Op::kPositions, {.ports = OnlyX,
                                                   .infer = InferPositions,
                                                   .prepare = PreparePositions,
                                                   .axes = {.follow = FollowFirstAxis,
                                                            .size = SizeOfX,
                                                            .looks_only_back = true,
                                                            .index_reached = LastPosition,
                                                            .first_index = FirstPosition}});
const RegisteredOp kPositionalEncoding(
    v1::Op::kPositionalEncoding,
    {.ports = OnlyX,
     .infer = InferEncoding,
     .prepare = PrepareEncoding,
     .axes = {.follow = FollowFirstAxis, .size = SizeOfX, .looks_only_back = true}});

}  // namespace
}  // namespace kiln::dense
