// Rotates each pair of neighbouring features of x [..., length, d_model] by its position times the
// pair's frequency.

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/parallel.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

float ThetaOf(const v1::RotaryEncoding& options) {
  return options.has_theta() ? options.theta() : 10000;
}

class RotaryKernel final : public Fp32Kernel {
 public:
  explicit RotaryKernel(const v1::RotaryEncoding& options)
      : theta_(ThetaOf(options)), start_(options.start()) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    Tensor& output = outputs.at("y");
    const int64_t length = output.shape().end()[-2];
    const int64_t width = output.shape().back();
    // The angles are FP32, as Burn's are: far along a sequence, their rounding shows.
    Tensor table = context.buffers.Allocate({DType::kFp32, {length, width}});
    float* turns = MutableFloats(table);
    for (int64_t column = 0; column < width; column += 2) {
      const float frequency = 1 / std::exp(static_cast<float>(column) / width * std::log(theta_));
      for (int64_t position = 0; position < length; ++position) {
        const float angle = frequency * (start_ + position);
        turns[position * width + column] = std::cos(angle);
        turns[position * width + column + 1] = std::sin(angle);
      }
    }
    const float* x = FloatsOf(inputs, "x");
    float* y = MutableFloats(output);
    const int threads = ThreadsFor(output.elements(), context.threads, kElementsPerThread);
    ParallelFor(threads, output.elements() / width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* turn = turns + row % length * width;
        for (int64_t i = row * width; i < (row + 1) * width; i += 2, turn += 2) {
          // Burn multiplies each pair by a matrix of signs, whose zeros make NaN of an infinity.
          const float spoiled = x[i] * 0 + x[i + 1] * 0;
          const float first = x[i] + spoiled;
          const float second = x[i + 1] + spoiled;
          y[i] = first * turn[0] - second * turn[1];
          y[i + 1] = second * turn[0] + first * turn[1];
        }
      }
    });
    return absl::OkStatus();
  }

  const float theta_;
  const int64_t start_;
};

absl::StatusOr<Outline> InferRotary(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  constexpr int64_t kLastStart = int64_t{1} << 32;
  const v1::RotaryEncoding& options = op.rotary_encoding();
  const TensorSpec& x = tensors.at("x");
  if (const float theta = ThetaOf(options); !std::isfinite(theta) || theta <= 0) {
    return Invalid("theta is ", theta, ", but must be finite and above 0");
  }
  if (options.start() < 0 || options.start() > kLastStart) {
    return Invalid("start must be from 0 to ", kLastStart, ", but is ", options.start());
  }
  ABSL_RETURN_IF_ERROR(CheckData("x", x, x.rank() >= 2, "[..., length, d_model]"));
  if (x.shape.back() != kUnknownSize && x.shape.back() % 2 != 0) {
    return Invalid("d_model must be even, but x is ", x);
  }
  const int64_t length = x.shape.end()[-2];
  if (options.has_max_sequence_length() &&
      options.start() + length > options.max_sequence_length()) {
    return Invalid("the sequence is too long: x is ", x, " and start is ", options.start(),
                   ", but max_sequence_length is ", options.max_sequence_length());
  }
  Outline outline = {.outputs = {{"y", x}}, .in_place = "x"};
  outline.scratch_bytes = BoundedProduct({length, x.shape.back(), 4});
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareRotary(const v1::Op& op,
                                                      const NamedTensors& /*weights*/,
                                                      Context& /*context*/) {
  return std::make_unique<RotaryKernel>(op.rotary_encoding());
}

std::optional<int> FollowAllButLastTwo(const OpNode& node, std::string_view /*port*/, int axis,
                                       size_t /*output*/) {
  return AxisIf(axis < std::ssize(node.x()) - 2, axis);
}

const RegisteredOp kRotaryEncoding(v1::Op::kRotaryEncoding,
                                   {.ports = OnlyX,
                                    .infer = InferRotary,
                                    .prepare = PrepareRotary,
                                    .axes = {.follow = FollowAllButLastTwo, .size = SizeOfX}});

}  // namespace
}  // namespace kiln::dense
