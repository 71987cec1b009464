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
#include "core/graph/size_algebra.h"
#include "core/ops/module.h"

namespace kiln {

// A weight that is computed only when its node is packed, so that loading holds the unpacked
// weights of only one node at a time.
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
  // The names of the manifest's nodes that this node stands for.
  std::string label = {};
  // What the passes have done to this node.
  std::vector<std::string> notes = {};
  Wires outputs = {};
  // If set, runs instead of `op`. A pass puts any new fusion here, and never in the public
  // v1::Fusion.
  const InternalOp* internal = nullptr;
  // If set, runs around `op`, and has the node's inputs and outputs. No later pass may rewrite it.
  const OuterOp* outer = nullptr;

  int x() const { return inputs.at("x"); }
  // Its first output.
  int y() const { return outputs[0].value; }

  // Two nodes with equal keys compute the same function of their inputs.
  std::string Key() const;

  // A module that has only the specs of its weights. It can infer, but must never run.
  absl::StatusOr<std::unique_ptr<Module>> Outliner() const;
};

struct Value {
  DType dtype;
  // A size that is unknown until a request arrives is a symbol: a number below kUnknownSize. Equal
  // symbols have equal sizes in every request; different symbols may or may not.
  Shape sizes;

  int rank() const { return static_cast<int>(sizes.size()); }
  // With kUnknownSize for each symbol.
  TensorSpec spec() const;

  friend bool operator==(const Value&, const Value&) = default;
};

struct Graph {
  int AddValue(Value value);

  std::vector<Value> values;
  // The graph's inputs are the first entries of `values`, in the manifest's order.
  Wires inputs;
  Wires outputs;
  std::vector<Node> nodes;
  SizeAlgebra algebra;
};

// Tracks the node that produces each value, and the number of the value's readers. While a Usage
// exists, remove nodes only through it. Its destructor erases the removed nodes from the graph.
class Usage {
 public:
  explicit Usage(Graph& graph);
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage();

  // Null for an input of the model.
  Node* Source(int value) const;
  // Like Source(), but also null if more than one port or graph output reads the value.
  Node* SoleSource(int value) const;

  // Merges `second` into `first`, whose only reader it must be. The merged node keeps the op,
  // inputs and weights of `first`, gains `note`, and takes the position and outputs of `second`.
  // Returns the merged node.
  Node& Absorb(Node& first, Node& second, std::string note);

  // Marks the node as removed, by clearing its op, inputs and outputs.
  static void Remove(Node& node) { node = {}; }

 private:
  Graph& graph_;
  std::vector<Node*> sources_;
  std::vector<int> readers_;
};

}  // namespace kiln
