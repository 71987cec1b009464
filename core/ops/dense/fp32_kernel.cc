#include "core/ops/dense/fp32_kernel.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::dense {
namespace {

bool IsNarrow(DType dtype) { return dtype == DType::kBf16 || dtype == DType::kFp16; }

// By the names that every dense op gives its weights.
bool IsWeightName(std::string_view name) {
  return name.find("weight") != std::string_view::npos ||
         name.find("bias") != std::string_view::npos;
}

}  // namespace

std::vector<float> CopyOfWeight(const NamedTensors& weights, std::string_view name) {
  const Tensor* weight = weights.Find(name);
  if (weight == nullptr) return {};
  const Tensor wide = WeightAsFp32(*weight);
  return {wide.values<float>().begin(), wide.values<float>().end()};
}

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
    if (IsNarrow(tensor.dtype()) && !IsWeightName(name))
      tensor = Widened(tensor, DType::kFp32, context);
  }
  NamedTensors wide_outputs;
  for (const auto& [name, tensor] : outputs) {
    wide_outputs.Add(name, context.buffers.Allocate({DType::kFp32, tensor.shape()}));
  }
  ABSL_RETURN_IF_ERROR(RunFp32(wide_inputs, wide_outputs, context));
  for (auto& [name, tensor] : outputs) Recast(wide_outputs.at(name), tensor, context.threads);
  return absl::OkStatus();
}

}  // namespace kiln::dense
