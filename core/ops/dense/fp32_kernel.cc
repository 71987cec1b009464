#include "core/ops/dense/fp32_kernel.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/simd/convert.h"
#include "core/tensor/convert.h"

namespace kiln::dense {
namespace {

bool IsNarrow(DType dtype) { return dtype == DType::kBf16 || dtype == DType::kFp16; }

// By the names that every dense op gives its weights.
bool IsWeightName(std::string_view name) {
  return name.find("weight") != std::string_view::npos ||
         name.find("bias") != std::string_view::npos;
}

}  // namespace

void Fp32Kernel::Reserve(const NamedSpecs& tensors, Outline& outline) {
  for (const NamedSpecs* specs : {&tensors, &std::as_const(outline.outputs)}) {
    for (const auto& [name, spec] : *specs) {
      if (IsNarrow(spec.dtype) && !IsWeightName(name)) {
        outline.scratch_bytes += LeadingElements(spec) * sizeof(float);
      }
    }
  }
}

absl::Status Fp32Kernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                             Context& context) const {
  if (std::ranges::all_of(outputs, [](const auto& y) { return y.value.elements() == 0; })) {
    return absl::OkStatus();
  }
  if (!IsNarrow(outputs[0].value.dtype())) return RunFp32(inputs, outputs, context);

  NamedTensors wide_inputs = inputs;
  for (auto& [name, tensor] : wide_inputs) {
    if (!IsNarrow(tensor.dtype()) || IsWeightName(name)) continue;
    Tensor wide = context.buffers.Allocate({DType::kFp32, tensor.shape()});
    ToFp32(tensor.dtype(), tensor.bytes().data(), MutableFloats(wide), wide.elements());
    tensor = std::move(wide);
  }
  NamedTensors wide_outputs;
  for (const auto& [name, tensor] : outputs) {
    wide_outputs.Add(name, context.buffers.Allocate({DType::kFp32, tensor.shape()}));
  }
  ABSL_RETURN_IF_ERROR(RunFp32(wide_inputs, wide_outputs, context));
  for (auto& [name, tensor] : outputs) {
    FromFp32(tensor.dtype(), FloatsOf(wide_outputs, name), tensor.mutable_bytes().data(),
             tensor.elements());
  }
  return absl::OkStatus();
}

Tensor WeightAsFp32(const Tensor& weight) {
  if (!IsNarrow(weight.dtype())) return Convert(weight, DType::kFp32);
  const Tensor aligned = Convert(weight, weight.dtype());
  Tensor wide = Tensor::Allocate({DType::kFp32, weight.shape()});
  ToFp32(weight.dtype(), aligned.bytes().data(), MutableFloats(wide), wide.elements());
  return wide;
}

}  // namespace kiln::dense
