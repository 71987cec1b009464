// Replaces nodes with other values, in one walk through a graph. A rule looks back from a node
// through the nodes that made its inputs, which have been rewritten already.

#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/graph.h"

namespace kiln {

class Rewriter {
 public:
  // Returns a value that equals the y of `node`, which has one output, or nullopt to keep the node.
  // It may change a node that is kept, but not what that node computes.
  using Rule = absl::FunctionRef<std::optional<int>(Rewriter& rewriter, Node& node)>;

  // Applies `rule` to each node in order, and then removes the dead nodes.
  static void Run(Graph& graph, const OpLimits& limits, Rule rule);

  Graph& graph() { return graph_; }
  const OpLimits& limits() const { return limits_; }
  // A copy, since adding a node moves the graph's values.
  Value value(int index) const { return graph_.values[index]; }

  // The node whose first output is `value`. Null for an input of the model.
  const Node* Source(int value) const;
  // The same, if that node's op is `kind`.
  const Node* Source(int value, v1::Op::KindCase kind) const;

  // Whether one port or output alone read `value` when the walk began.
  bool HasOneReader(int value) const;

  // Adds a node before the one that is being rewritten, and returns its y. If the op refuses its
  // inputs, it returns kRefused. It does so too if one of them is kRefused, and a rule that returns
  // kRefused keeps its node, so a rule need not check.
  int Add(v1::Op op, Wires inputs, Named<Weight> weights = {}, std::string note = {});
  static constexpr int kRefused = -1;

 private:
  Rewriter(Graph& graph, const OpLimits& limits);

  const Node& Keep(Node node);

  Graph& graph_;
  const OpLimits limits_;
  std::deque<Node> kept_;
  // These two are by value.
  std::vector<const Node*> sources_;
  std::vector<int> readers_;
  // Of the node that is being rewritten.
  std::string label_;
};

}  // namespace kiln
