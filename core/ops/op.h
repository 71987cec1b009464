// What an op is made of. Each op's file registers one OpDefinition (see registry.h), which holds
// all that the rest of Kiln knows of the op. Everyone else runs ops through Module.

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
  // A weight goes to `prepare`, and may be hosted; any other input goes to Kernel::Run.
  bool weight = false;
  // A weight's other name in records: PyTorch's, where it differs from Burn's.
  std::string_view alias = {};
  // False for a weight that Burn's module lacks, and so that binding by position passes over.
  bool by_position = true;
  // Whether the op reads only its shape.
  bool shape_only = false;
};
using Ports = absl::InlinedVector<Port, 6>;

inline Ports OnlyX(const v1::Op& /*op*/) { return {{"x"}}; }

struct OpLimits {
  // --max-normalized-length. oneDNN unrolls its code over the whole axis.
  int64_t normalized_length = 1 << 20;
};

// When an op's output is the bytes of its input x as they are, so that nothing need run.
enum class View : uint8_t { kNo, kIfAsLarge, kAlways };

// What a run will produce and use.
struct Outline {
  // The names are string literals.
  NamedSpecs outputs;
  // An input whose buffer may also serve as the first output, if their specs are equal.
  std::string_view in_place = {};
  // Bounds on what Run() allocates for each of its threads and for all of them together, and on
  // what the Kernel holds besides the weights it was given. All are reserved before a run.
  size_t scratch_bytes_per_thread = 0;
  size_t scratch_bytes = 0;
  size_t prepared_bytes = 0;
  View view = View::kNo;
  // Whether it chooses the positions that later steps compute, and so may leave out padding.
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
  // Fails, for good, once nobody wants the result. Any thread may ask. An op whose time can grow
  // faster than its tensors asks as it goes, and returns the failure.
  std::function<absl::Status()> proceed = absl::OkStatus;
  // Set by an attention if padding, had there been any, would have had weight for a query that sees
  // some key. Adding or skipping padding may then change the result.
  bool padding_counts = false;
};

// An op prepared from its weights. Thread-safe.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Fills every one of `outputs`, which are as `infer` outlined them for these `inputs`. All the
  // buffers are aligned for their types. May throw what oneDNN and `new` throw.
  virtual absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                           Context& context) const = 0;
};

// Messages need not name the op: Module puts its name before them.
struct OpDefinition {
  // The main input first, and the weights in the order of Burn's fields.
  Ports (*ports)(const v1::Op& op);

  // Checks the attributes, types and shapes. `tensors` has inputs and weights alike: every required
  // port, and nothing that is not a port. While a manifest is checked, sizes may be kUnknownSize;
  // they are otherwise known not to overflow, which the caller also checks of the outputs.
  absl::StatusOr<Outline> (*infer)(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& limits);

  // Checks the values of `weights`, whose specs `infer` has accepted, and packs them. They are in
  // the types they were stored or sent in, and may be misaligned.
  absl::StatusOr<std::unique_ptr<Kernel>> (*prepare)(const v1::Op& op, const NamedTensors& weights,
                                                     Context& context);

  // Writes out unset attributes, so that ops that mean the same are equal and share their packed
  // weights. Null where packing costs too little to matter.
  void (*fill_defaults)(v1::Op& op) = nullptr;

  AxisRule axes = {};
  Rewrites rewrites = {};
  // Whether `axes` and `rewrites` are true of this node. Null if they are of every node.
  bool (*rules_hold)(const OpNode& node) = nullptr;

  Composite composite = {};
  BurnHistory burn = {};
};

// An op that only the passes make, and that so has no message. No later pass rewrites it.
struct InternalOp {
  std::string_view name;
  OpDefinition definition;
};

}  // namespace kiln
