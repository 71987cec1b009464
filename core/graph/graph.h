// A checked manifest: nodes in an order in which they can run, and the values between
// them. It borrows names from its manifest, and tensors from its record.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/module.h"

namespace kiln {

// A weight that is made only when its node is packed, so that loading holds one node's at a time.
struct Weight {
  TensorSpec spec;
  // Weights with equal keys are equal.
  std::string key;
  // May give a view of the record, which may be misaligned.
  std::function<Tensor()> make;
};

// Indices into Graph::values, by port.
using Wires = Named<int>;

struct Node {
  v1::Op op;
  Wires inputs = {};
  Named<Weight> weights = {};
  // The manifest's nodes that it stands for.
  std::string label = {};
  // What the passes have done to it.
  std::vector<std::string> notes = {};
  Wires outputs = {};
  // In place of `op`. What a pass newly fuses goes here, and never into the public v1::Fusion.
  const InternalOp* internal = nullptr;

  int x() const { return inputs.at("x"); }
  // Its first output.
  int y() const { return outputs[0].value; }

  // Equal for nodes that do the same to their inputs.
  std::string Key() const;

  // A module that has only the specs of its weights. It can infer, but must never run.
  absl::StatusOr<std::unique_ptr<Module>> Outliner() const;
};

struct Value {
  DType dtype;
  // A size that only a request will tell is a symbol: a number below kUnknownSize. Equal symbols
  // have equal sizes in every request; others may or may not.
  Shape sizes;

  int rank() const { return static_cast<int>(sizes.size()); }
  // With kUnknownSize for each symbol.
  TensorSpec spec() const;

  friend bool operator==(const Value&, const Value&) = default;
};

struct Graph {
  int AddValue(Value value);
  int64_t NewSymbol() { return --latest_symbol; }

  std::vector<Value> values;
  // The first values, in the manifest's order.
  Wires inputs;
  Wires outputs;
  std::vector<Node> nodes;
  int64_t latest_symbol = kUnknownSize;
};

// Who makes and who reads each value. While one is in use, nodes are removed only through it, and
// it takes them out of the graph when it goes.
class Usage {
 public:
  explicit Usage(Graph& graph);
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage();

  // Null for an input of the model.
  Node* Source(int value) const;
  // The same, but null too if more than one port or output reads the value.
  Node* SoleSource(int value) const;

  // Makes one node of `first` and of `second`, which alone reads it. That node is `first`, with
  // `note`, but has the place and the outputs of `second`. Returns it.
  Node& Absorb(Node& first, Node& second, std::string note);

  // Leaves it with no op, inputs or outputs.
  static void Remove(Node& node) { node = {}; }

 private:
  Graph& graph_;
  std::vector<Node*> sources_;
  std::vector<int> readers_;
};

}  // namespace kiln
