#include "core/model/packed_weights.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/registry.h"

namespace kiln {

absl::StatusOr<std::shared_ptr<const Module>> PackedWeights::ModuleOf(const Node& node,
                                                                      size_t prepared_bytes,
                                                                      Context& context) {
  // A module does not depend on its other inputs, such as the masks of an attention, which differ
  // between a signature that skips padding and one that does not.
  Node bare{.op = node.op, .weights = node.weights};
  for (const Port& port : DefinitionOf(node.op).ports(node.op)) {
    if (port.weight && node.inputs.contains(port.name)) bare.inputs.Add(port.name, 0);
  }
  std::shared_ptr<const Module>& module = modules_[bare.Key()];
  if (module == nullptr) {
    ABSL_ASSIGN_OR_RETURN(module, Load(node, !bare.inputs.empty(), prepared_bytes, context));
  }
  return module;
}

size_t PackedWeights::room() const { return limit_ - std::min(bytes_ + held_, limit_); }

absl::Status PackedWeights::Charge(size_t bytes) const {
  if (bytes <= room()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("its weights need ", bytes, " bytes beside the ", bytes_ + held_,
                   " loaded so far, but --max-model-bytes leaves ", limit_));
}

absl::StatusOr<std::shared_ptr<const Module>> PackedWeights::Load(const Node& node,
                                                                  bool sent_weights,
                                                                  size_t prepared_bytes,
                                                                  Context& context) {
  // A table may be most of a model. Its kernel copies it, so it needs no copy here.
  const bool borrows = node.op.has_embedding();
  size_t given = 0;
  for (const auto& weight : node.weights) given += borrows ? 0 : weight.value.spec.bytes();
  ABSL_RETURN_IF_ERROR(Charge(given));
  NamedTensors weights;
  for (const auto& [name, weight] : node.weights) {
    Tensor tensor = weight.make();
    // One view of the record would keep all of it in memory.
    const bool view = !borrows && tensor.buffer().use_count() > 1;
    weights.Add(name, view ? Tensor::CopyOf(tensor.spec(), tensor.bytes().data()) : tensor);
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Module> module, Module::Create(node.op, weights));
  if (sent_weights) {
    bytes_ += given;
    return module;
  }
  ABSL_RETURN_IF_ERROR(Charge(given + prepared_bytes));
  ABSL_RETURN_IF_ERROR(module->Pack(context));
  size_t kept = 0;
  for (const auto& [name, tensor] : weights) {
    if (!borrows && tensor.buffer().use_count() > 1) kept += tensor.spec().bytes();
  }
  // The kernel holds either the weights or their packed form.
  bytes_ += std::max(kept, prepared_bytes);
  return module;
}

}  // namespace kiln
