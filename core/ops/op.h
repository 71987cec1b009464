// The parts of an op. Each op's file registers one OpDefinition (see registry.h), which holds
// everything that the rest of Kiln knows about the op. Code outside core/ops runs ops through
// Module.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/ops/axis_rule.h"
#include "core/ops/burn_history.h"
#include "core/ops/composite.h"
#include "core/ops/rewrites.h"
#include "core/tensor/buffer_pool.h"
#include "core/tensor/named.h"

namespace kiln {

namespace v1 {
class Op;
}
class PrimitiveCache;

// One of the tensors that an op reads.
struct Port {
  std::string_view name;
  bool optional = false;
  // A weight is passed to `prepare`, and may come from a model's record. Any other input is passed
  // to Kernel::Run.
  bool weight = false;
  // A weight's other name in records: PyTorch's, where it differs from Burn's.
  std::string_view alias = {};
  // False for a weight that Burn's module does not have. Binding by position skips such a weight.
  bool by_position = true;
};
using Ports = absl::InlinedVector<Port, 6>;

inline bool HasMainInput(const Ports& ports) { return !ports[0].optional && !ports[0].weight; }

inline Ports OnlyX(const v1::Op& /*op*/) { return {{"x"}}; }

struct OpLimits {
  // --max-normalized-length. A norm holds weights and sums as long as the axis.
  int64_t normalized_length = 1 << 20;
};

// When an op's output has the same bytes as its input x, so that the kernel need not run.
// kIfAsLarge applies only if the output and x have the same size.
enum class View : uint8_t { kNo, kIfAsLarge, kAlways };

// What a run will produce and use.
struct Outline {
  // The names are string literals.
  NamedSpecs outputs;
  // An input whose buffer may also serve as the first output, if their specs are equal.
  std::string_view in_place = {};
  // Upper bounds, in order, on the memory that Run() allocates for each thread, the memory that its
  // threads share, and the memory that the Kernel holds besides the given weights. All three are
  // reserved before a run.
  size_t scratch_bytes_per_thread = 0;
  size_t scratch_bytes = 0;
  size_t prepared_bytes = 0;
  View view = View::kNo;
  // Whether this op selects the token positions that later steps compute, and so may drop padding.
  bool skips_padding = false;
};

// A reason to doubt a result.
struct Warning {
  // A string literal; it becomes a metric's label.
  std::string_view kind;
  std::string message;
};

// What one run may use. Not thread-safe, though `buffers` and `primitives` are.
struct Context {
  BufferPool& buffers;
  PrimitiveCache& primitives;
  int threads = 1;
  std::vector<Warning> warnings = {};
  // Returns an error once the result is no longer wanted, and on every call after that. Any thread
  // may call it. An op whose run time can grow faster than its tensors' size calls it periodically,
  // and returns the error. It may block while other work has the CPU, so call it with no lock held.
  std::function<absl::Status()> proceed = absl::OkStatus;
  // Set by an attention op if a padded key, whether or not this run has one, would get a nonzero
  // weight from a query that also sees an unmasked key. Adding or skipping padding may then change
  // the result.
  bool padding_counts = false;
  // Set by a caller that reads no output at a padded position.
  bool padding_unread = false;
};

// An op prepared from its weights. Thread-safe.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Fills all of `outputs`, which have the specs that `infer` returned for these `inputs`. All the
  // buffers are aligned for their types. May throw what oneDNN and `new` throw.
  virtual absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                           Context& context) const = 0;
};

// Error messages need not name the op, since Module prefixes them with the op's name.
struct OpDefinition {
  // The main input first, and the weights in the order of Burn's fields. An op that has no main
  // input, such as `arange`, begins with a weight or an optional port.
  Ports (*ports)(const v1::Op& op);

  // Checks the attributes, types and shapes. `tensors` holds both inputs and weights: every
  // required port, and nothing that is not a port. While a manifest is being checked, a size may be
  // kUnknownSize. Known sizes do not overflow, and the caller checks the outputs' sizes for
  // overflow.
  absl::StatusOr<Outline> (*infer)(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& limits);

  // Checks the values of `weights`, whose specs `infer` has accepted, and packs them. The weights
  // have the types in which they were stored or sent, and may be misaligned.
  absl::StatusOr<std::unique_ptr<Kernel>> (*prepare)(const v1::Op& op, const NamedTensors& weights,
                                                     Context& context);

  // Sets each unset attribute to its default, so that equivalent ops compare equal and share their
  // packed weights. Null if packing is too cheap for sharing to matter.
  void (*fill_defaults)(v1::Op& op) = nullptr;

  AxisRule axes = {};
  Rewrites rewrites = {};
  // Whether `axes` and `rewrites` apply to this node. Null if they apply to every node of the op.
  bool (*rules_hold)(const OpNode& node) = nullptr;

  // Whether the op rounds real numbers to quantized codes. A model that has such an op is compared
  // with its example only as closely as INT8 allows.
  bool quantizes = false;

  Composite composite = {};
  BurnHistory burn = {};
};

// An op that only the passes create, so it has no protobuf message. No later pass rewrites it.
struct InternalOp {
  std::string_view name;
  OpDefinition definition;
};

}  // namespace kiln
