// The ops that apply one function to every element.

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/loops.h"
#include "core/ops/array/walk.h"
#include "core/ops/definitions.h"
#include "core/ops/norm/staging.h"

namespace kiln::array {
namespace {

// The elements of BF16 or FP16 that are widened at a time.
constexpr int64_t kActivationBlock = 2048;

Function FunctionOf(const v1::Op& op) {
  switch (op.kind_case()) {
    case v1::Op::kRelu:
      return Function::kRelu;
    case v1::Op::kLeakyRelu:
      return Function::kLeakyRelu;
    case v1::Op::kGelu:
      return op.gelu().approximate() ? Function::kGeluApproximate : Function::kGelu;
    case v1::Op::kSilu:
      return Function::kSilu;
    case v1::Op::kTanh:
      return Function::kTanh;
    default:
      return Function::kSigmoid;
  }
}

float SlopeOf(const v1::Op& op) {
  return op.leaky_relu().has_negative_slope() ? op.leaky_relu().negative_slope() : 0.01F;
}

absl::StatusOr<Outline> InferActivation(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckFloat(x));
  if (!std::isfinite(SlopeOf(op))) {
    return Invalid("negative_slope is ", SlopeOf(op), ", but must be finite");
  }
  return Outline{
      .outputs = {{"y", x}},
      .in_place = "x",
      .scratch_bytes_per_thread =
          x.dtype == DType::kFp32 ? 0 : 2 * kActivationBlock * sizeof(float),
  };
}

void FillActivation(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Loops& loops = LoopsForThisCpu();
  const Function function = FunctionOf(op);
  const float slope = SlopeOf(op);
  Divide(context.threads, y.elements(), 1, [&](int64_t begin, int64_t end) {
    norm::Source source(inputs.at("x"), kActivationBlock, context.buffers);
    norm::Sink sink(y, kActivationBlock, context.buffers);
    for (int64_t start = begin; start < end; start += kActivationBlock) {
      const int64_t count = std::min(kActivationBlock, end - start);
      sink.Write(start, count, [&](float* out) {
        loops.activate(function, slope, source.Read(start, count), out, count);
      });
    }
  });
}

constexpr OpDefinition kActivation = {OnlyX, InferActivation, Prepare<FillActivation>};

}  // namespace
}  // namespace kiln::array

namespace kiln {

const OpDefinition kGelu = array::kActivation;
const OpDefinition kLeakyRelu = array::kActivation;
const OpDefinition kRelu = array::kActivation;
const OpDefinition kSigmoid = array::kActivation;
const OpDefinition kSilu = array::kActivation;
const OpDefinition kTanh = array::kActivation;

}  // namespace kiln
