// An op bound to its weights: checked and packed once, run often.

#pragma once

#include <memory>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/ops/op.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

class Module;

// A fusion that runs an op's module on parts of its inputs, and so shares the packed weights with
// the op's other uses. Its functions are like Module's.
struct OuterOp {
  Ports (*ports)();
  absl::StatusOr<Outline> (*infer)(const Module& inner, const NamedSpecs& inputs,
                                   const OpLimits& limits);
  absl::Status (*run)(const Module& inner, const NamedTensors& inputs, NamedTensors& outputs,
                      Context& context);
};

// Thread-safe. Error messages begin with the op's name.
class Module {
 public:
  // `weights` are named by the op's ports. A call may send the weights that are missing here. In
  // that case all the weights are packed again for that call. A tensor at a port that is not a
  // weight's must be aligned, and serves as that input in every call.
  static absl::StatusOr<std::unique_ptr<Module>> Create(v1::Op op,
                                                        const NamedTensors& weights = {});

  // Creates a module for an InternalOp. Both arguments must outlive the module.
  static std::unique_ptr<Module> CreateInternal(std::string_view name,
                                                const OpDefinition& definition);

  // Creates a module that runs `outer`, which must outlive it. It has the name of `inner`.
  static std::unique_ptr<Module> CreateAround(const OuterOp& outer,
                                              std::shared_ptr<const Module> inner);

  const v1::Op& op() const { return op_; }
  std::string_view name() const { return name_; }
  const Ports& ports() const { return ports_; }
  // Null if there is none.
  const Port* FindPort(std::string_view name) const;

  // The outputs and memory that Run() needs for inputs with these specs, or an error if they are
  // invalid.
  absl::StatusOr<Outline> Infer(const NamedSpecs& inputs, const OpLimits& limits) const;

  // Packs the weights now instead of in the first Run(), and releases the originals. Call it only
  // before the module is shared and after Infer() has succeeded, and only if no call will send
  // weights.
  absl::Status Pack(Context& context);

  // Fills `outputs`, which the caller has allocated with the specs that Infer() returned for
  // `inputs`.
  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs, Context& context) const;

 private:
  Module(std::string_view name, v1::Op op, const OpDefinition& definition);

  absl::StatusOr<const Kernel*> SharedKernel(Context& context) const;
  absl::Status RunKernel(const NamedTensors& inputs, NamedTensors& outputs, Context& context) const;

  const v1::Op op_;
  const OpDefinition& definition_;
  const std::string_view name_;
  Ports ports_;
  NamedSpecs weight_specs_;
  NamedTensors weights_;
  NamedTensors constant_inputs_;
  const OuterOp* outer_ = nullptr;
  std::shared_ptr<const Module> inner_;

  mutable absl::Mutex mutex_;
  mutable std::unique_ptr<Kernel> kernel_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
