// Writes a manifest and its record, node by node, together with a request for it.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/model/compiled_graph.h"
#include "tests/support/ops.h"

namespace kiln::test {

class Sketch {
 public:
  using Wiring = std::map<std::string, std::string>;
  using Shapes = std::map<std::string, Shape>;

  // `axes` is as "batch length 4": a name, "?" or a fixed size for each axis.
  std::string Input(const Tensor& sent, std::string_view axes);
  // Of random floats.
  std::string Input(const Shape& shape, std::string_view axes);

  // The node's name. Its weights are random, and near 1 where they divide. If the op refuses what
  // the request would give it, nothing is added.
  absl::StatusOr<std::string> TryAdd(std::string_view op, const Wiring& inputs,
                                     const Shapes& weights = {});
  std::string Add(std::string_view op, const Wiring& inputs, const Shapes& weights = {});

  // Returns `*this`.
  Sketch& Output(const std::string& value);

  // For the request.
  const Shape& shape(const std::string& value) const { return specs_.at(value).shape; }
  const NamedTensors& request() const { return request_; }
  const std::string& text() const { return text_; }

  // Valid until the next call.
  Graph MakeGraph();
  std::shared_ptr<const CompiledGraph> MakeGraph(bool passes);

  // Each gives the outputs in their order.
  std::vector<Tensor> Run(const Graph& graph);
  std::vector<Tensor> Run(const CompiledGraph& graph, const NamedTensors& request);

  OpRunner& runner = SharedRunner();
  Context context{runner.buffers, runner.primitives};

 private:
  // Compiling the primitives anew for each sketch would take most of the tests' time.
  static OpRunner& SharedRunner();

  std::vector<Tensor> Run(const Plan& plan, const NamedTensors& request);

  std::string text_ = "format: 1 layout: BURN\n";
  std::vector<RecordTensor> tensors_;
  std::map<std::string, TensorSpec> specs_;
  NamedTensors request_;
  uint32_t seed_ = 0;
  int outputs_ = 0;
  v1::Manifest manifest_;
};

// Whether they differ only as rounding makes them.
testing::AssertionResult Agree(const std::vector<Tensor>& actual,
                               const std::vector<Tensor>& expected);

}  // namespace kiln::test
