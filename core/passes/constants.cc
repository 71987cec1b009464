#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/inference.h"
#include "core/graph/lazy_weights.h"
#include "core/ops/registry.h"
#include "core/ops/size_expression.h"
#include "core/passes/passes.h"
#include "core/passes/patterns.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// A result may be this large even if it is made from less, as by `full` or `expand`.
constexpr size_t kSmallResult = 4 << 20;

// Moves the constants at the ports that `takes` chooses from the node's inputs to its weights.
template <typename Takes>
void AdoptConstants(const Rewriter& rewriter, Node& node, Takes takes) {
  Wires inputs;
  for (const auto& [port, value] : node.inputs) {
    const Weight* constant = ConstantAt(rewriter, value);
    if (constant != nullptr && takes(port)) {
      node.weights.Add(port, *constant);
    } else {
      inputs.Add(port, value);
    }
  }
  node.inputs = inputs;  // GCC warns that a move reads the unused room.
}

std::optional<double> OnlyElement(const Weight& weight) {
  if (weight.spec.elements() != 1) return std::nullopt;
  const double element = LoadElement(weight.spec.dtype, weight.make().bytes().data());
  // A larger integer may have been rounded.
  if (!IsFloat(weight.spec.dtype) && std::abs(element) >= 0x1p53) return std::nullopt;
  return element;
}

// The node with its constant operand as an attribute or a weight, which is how patterns and the
// passes for layers expect it. The types of its outputs may differ.
std::optional<Node> WithHeldOperand(const Rewriter& rewriter, Node node) {
  const bool arithmetic = DefinitionOf(node.op).rewrites.takes_operand;
  if ((!arithmetic && !node.op.has_where()) || !node.inputs.contains("other")) return std::nullopt;
  auto* attributes =
      google::protobuf::DynamicCastMessage<v1::Arithmetic>(MutableAttributesOf(node.op));
  if (arithmetic && ConstantAt(rewriter, node.inputs.at("other")) == nullptr) {
    std::swap(node.inputs.at("x"), node.inputs.at("other"));
    attributes->set_reverse(!attributes->reverse());
  }
  const Weight* constant = ConstantAt(rewriter, node.inputs.at("other"));
  if (constant == nullptr) return std::nullopt;
  Wires inputs;
  for (const auto& [port, value] : node.inputs) {
    if (port != "other") inputs.Add(port, value);
  }
  node.inputs = std::move(inputs);
  const std::optional<double> element = OnlyElement(*constant);
  const bool fits = element && constant->spec.rank() <= rewriter.value(node.x()).rank();
  if (!arithmetic) {
    if (!fits) return std::nullopt;
    node.op.mutable_where()->set_scalar(*element);
  } else if (fits && static_cast<float>(*element) == *element &&
             (IsFloat(rewriter.value(node.x()).dtype) || !IsFloat(constant->spec.dtype))) {
    attributes->set_scalar(static_cast<float>(*element));
  } else {
    node.weights.Add("weight", *constant);
  }
  return node;
}

class ConstantFolder {
 public:
  ConstantFolder(size_t max_bytes, Context& context) : left_(max_bytes), context_(context) {}

  std::optional<int> Rewrite(Rewriter& rewriter, Node& node) {
    const Ports ports = DefinitionOf(node.op).ports(node.op);
    AdoptConstants(rewriter, node, [&](std::string_view port) {
      return std::ranges::find(ports, port, &Port::name)->weight;
    });
    if (node.op.has_constant()) return std::nullopt;
    const auto is_constant = [&](const auto& in) {
      return ConstantAt(rewriter, in.value) != nullptr;
    };
    if (std::ranges::all_of(node.inputs, is_constant)) {
      const std::optional<Tensor> result = Evaluate(rewriter, node);
      if (!result) return std::nullopt;
      v1::Op constant;
      constant.mutable_constant();
      return rewriter.Add(constant, {},
                          {{"weight", WeightOf(*result, absl::StrCat("value ", node.y()))}},
                          "folded");
    }
    if (std::optional<Node> held = WithHeldOperand(rewriter, node)) {
      const auto outputs = InferOutputs(rewriter.graph(), *held, rewriter.limits());
      if (outputs.ok() && (*outputs)[0].value.dtype == rewriter.value(node.y()).dtype) {
        node = *std::move(held);
      }
    }
    return std::nullopt;
  }

  // Of the results that something still holds.
  size_t HeldBytes() const {
    size_t held = 0;
    for (const auto& [buffer, bytes] : results_) held += buffer.expired() ? 0 : bytes;
    return held;
  }

 private:
  // Nothing if the result is too large, or comes with an error or a warning, which are for a
  // request to get.
  std::optional<Tensor> Evaluate(const Rewriter& rewriter, const Node& node) {
    NamedTensors weights;
    NamedTensors inputs;
    size_t given = 0;
    const auto load = [&](NamedTensors& tensors, std::string_view port, const Weight& weight) {
      tensors.Add(port, Convert(weight.make(), weight.spec.dtype));
      given += weight.spec.bytes();
    };
    for (const auto& [port, weight] : node.weights) load(weights, port, weight);
    for (const auto& [port, value] : node.inputs) load(inputs, port, *ConstantAt(rewriter, value));
    const absl::StatusOr<std::unique_ptr<Module>> module = Module::Create(node.op, weights);
    if (!module.ok()) return std::nullopt;
    const absl::StatusOr<Outline> outline = (*module)->Infer(SpecsOf(inputs), rewriter.limits());
    if (!outline.ok()) return std::nullopt;
    const auto& [name, spec] = outline->outputs[0];
    const bool is_view = outline->view == View::kAlways;
    // A view of a misaligned constant is a copy.
    const size_t bytes = is_view && inputs.at("x").buffer().use_count() > 1
                             ? 0
                             : spec.CheckedBytes().value_or(left_ + 1);
    const size_t scratch =
        outline->scratch_bytes + outline->scratch_bytes_per_thread + outline->prepared_bytes;
    if (bytes > std::max(4 * given, kSmallResult) || bytes + scratch > left_) return std::nullopt;
    left_ -= bytes;
    if (is_view) return Tensor(spec, inputs.at("x").buffer());
    NamedTensors outputs = {{name, Tensor::Allocate(spec)}};
    Context context{context_.buffers, context_.primitives, 1, {}, context_.proceed};
    if (!(*module)->Run(inputs, outputs, context).ok() || !context.warnings.empty()) {
      return std::nullopt;
    }
    results_.emplace_back(outputs[0].value.buffer(), bytes);
    return outputs[0].value;
  }

  // Results stay until the walk ends, so all of them count.
  size_t left_;
  std::vector<std::pair<std::weak_ptr<std::byte>, size_t>> results_;
  Context& context_;
};

std::optional<int> BindConstantsOf(Rewriter& rewriter, Node& node) {
  const auto is_constant = [&](const auto& in) {
    return ConstantAt(rewriter, in.value) != nullptr;
  };
  if (node.internal != nullptr || node.outer != nullptr ||
      std::ranges::none_of(node.inputs, is_constant)) {
    return std::nullopt;
  }
  NamedSpecs specs;
  for (const auto& [port, value] : node.inputs) specs.Add(port, rewriter.value(value).spec());
  const absl::StatusOr<std::unique_ptr<Module>> module = node.Outliner();
  const absl::StatusOr<Outline> outline =
      module.ok() ? (*module)->Infer(specs, {}) : absl::StatusOr<Outline>(module.status());
  // A plan makes a view from the value of x.
  if (outline.ok() && outline->view == View::kNo) {
    AdoptConstants(rewriter, node, [](std::string_view /*port*/) { return true; });
  }
  return std::nullopt;
}

}  // namespace

size_t FoldConstants(Graph& graph, const OpLimits& limits, size_t max_bytes, Context& context) {
  ConstantFolder folder(max_bytes, context);
  Rewriter::Run(graph, limits,
                [&](Rewriter& rewriter, Node& node) { return folder.Rewrite(rewriter, node); });
  return folder.HeldBytes();
}

void BindConstants(Graph& graph) { Rewriter::Run(graph, {}, BindConstantsOf); }

}  // namespace kiln
