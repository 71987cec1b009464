#include "core/ops/module.h"

#include <algorithm>
#include <new>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

// Where exceptions stop.
absl::Status Guarded(std::string_view op, absl::FunctionRef<absl::Status()> work) {
  absl::Status status;
  try {
    status = work();
  } catch (const dnnl::error& error) {
    status = absl::Status(error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                                             : absl::StatusCode::kInternal,
                          absl::StrCat("oneDNN: ", error.what()));
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory");
  }
  return status.ok() ? status : About(op, status);
}

absl::Status UnknownTensor(std::string_view name, const Ports& ports) {
  std::vector<std::string_view> names;
  for (const Port& port : ports) names.push_back(port.name);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown tensor ", Quoted(name), "; it takes ", ListNames(names)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Module::Create(v1::Op op, const NamedTensors& weights) {
  ABSL_ASSIGN_OR_RETURN(const OpDefinition* definition, FindOp(op));
  const std::string_view op_name = OpName(op);
  auto module = absl::WrapUnique(new Module(op_name, std::move(op), *definition));
  for (const auto& [name, tensor] : weights) {
    const Port* port = module->FindPort(name);
    if (port == nullptr) return About(module->name_, UnknownTensor(name, module->ports_));
    module->weight_specs_.Add(port->name, tensor.spec());
    (port->weight ? module->weights_ : module->constant_inputs_).Add(port->name, tensor);
  }
  return module;
}

std::unique_ptr<Module> Module::CreateInternal(std::string_view name,
                                               const OpDefinition& definition) {
  return absl::WrapUnique(new Module(name, v1::Op(), definition));
}

std::unique_ptr<Module> Module::CreateAround(const OuterOp& outer,
                                             std::shared_ptr<const Module> inner) {
  auto module = absl::WrapUnique(new Module(inner->name_, inner->op_, inner->definition_));
  module->ports_ = outer.ports();
  module->outer_ = &outer;
  module->inner_ = std::move(inner);
  return module;
}

Module::Module(std::string_view name, v1::Op op, const OpDefinition& definition)
    : op_(std::move(op)), definition_(definition), name_(name), ports_(definition.ports(op_)) {}

const Port* Module::FindPort(std::string_view name) const {
  const auto* port = std::ranges::find(ports_, name, &Port::name);
  return port == ports_.end() ? nullptr : port;
}

absl::StatusOr<Outline> Module::Infer(const NamedSpecs& inputs, const OpLimits& limits) const {
  if (outer_ != nullptr) return outer_->infer(*inner_, inputs, limits);
  const auto infer = [&]() -> absl::StatusOr<Outline> {
    NamedSpecs tensors;
    for (const auto& [name, spec] : inputs) {
      if (FindPort(name) == nullptr) return UnknownTensor(name, ports_);
      if (tensors.contains(name)) {
        return absl::InvalidArgumentError(absl::StrCat(name, " is sent twice"));
      }
      if (weight_specs_.contains(name)) {
        return absl::InvalidArgumentError(absl::StrCat(name, " is both sent and hosted"));
      }
      tensors.Add(name, spec);
    }
    for (const auto& [name, spec] : weight_specs_) tensors.Add(name, spec);
    for (const Port& port : ports_) {
      if (!port.optional && !tensors.contains(port.name)) {
        return absl::InvalidArgumentError(absl::StrCat(port.name, " is missing"));
      }
    }
    return definition_.infer(op_, tensors, limits);
  };
  absl::StatusOr<Outline> outline = infer();
  if (!outline.ok()) return About(name_, outline.status());
  return outline;
}

absl::StatusOr<const Kernel*> Module::SharedKernel(Context& context) const {
  absl::MutexLock lock(mutex_);
  if (kernel_ == nullptr) {
    // Other requests wait for this lock, so the one that holds it must not be paused.
    auto proceed = std::exchange(context.proceed, absl::OkStatus);
    const absl::Cleanup restore = [&] { context.proceed = std::move(proceed); };
    ABSL_ASSIGN_OR_RETURN(kernel_, definition_.prepare(op_, weights_, context));
  }
  return kernel_.get();
}

absl::Status Module::Pack(Context& context) {
  ABSL_RETURN_IF_ERROR(Guarded(name_, [&] { return SharedKernel(context).status(); }));
  weights_ = {};
  return absl::OkStatus();
}

absl::Status Module::Run(const NamedTensors& inputs, NamedTensors& outputs,
                         Context& context) const {
  if (outer_ != nullptr) {
    return Guarded(name_, [&] { return outer_->run(*inner_, inputs, outputs, context); });
  }
  if (constant_inputs_.empty()) return RunKernel(inputs, outputs, context);
  NamedTensors all = inputs;
  for (const auto& [name, tensor] : constant_inputs_) all.Add(name, tensor);
  return RunKernel(all, outputs, context);
}

absl::Status Module::RunKernel(const NamedTensors& inputs, NamedTensors& outputs,
                               Context& context) const {
  return Guarded(name_, [&]() -> absl::Status {
    NamedTensors weights;
    for (const auto& [name, tensor] : inputs) {
      if (const Port* port = FindPort(name); port->weight) weights.Add(port->name, tensor);
    }
    if (weights.empty()) {
      ABSL_ASSIGN_OR_RETURN(const Kernel* kernel, SharedKernel(context));
      return kernel->Run(inputs, outputs, context);
    }
    for (const auto& [name, tensor] : weights_) weights.Add(name, tensor);
    ABSL_ASSIGN_OR_RETURN(const auto kernel, definition_.prepare(op_, weights, context));
    return kernel->Run(inputs, outputs, context);
  });
}

}  // namespace kiln
