#include "core/graph/graph.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln {

std::string Node::Key() const {
  const std::string message = op.SerializeAsString();
  std::string key = absl::StrCat(message.size(), ":", message);
  for (const auto& input : inputs) absl::StrAppend(&key, input.name, ";");
  for (const auto& [name, weight] : weights) absl::StrAppend(&key, name, "=", weight.key, ";");
  return key;
}

absl::StatusOr<std::unique_ptr<Module>> Node::Outliner() const {
  if (internal != nullptr) return Module::CreateInternal(internal->name, internal->definition);
  NamedTensors hollow;
  for (const auto& [name, weight] : weights) hollow.Add(name, Tensor(weight.spec, nullptr));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Module> module, Module::Create(op, hollow));
  if (outer == nullptr) return module;
  return Module::CreateAround(*outer, std::move(module));
}

TensorSpec Value::spec() const {
  TensorSpec spec{dtype, sizes};
  for (int64_t& size : spec.shape) size = std::max(size, kUnknownSize);
  return spec;
}

int Graph::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

Usage::Usage(Graph& graph)
    : graph_(graph), sources_(graph.values.size()), readers_(graph.values.size()) {
  for (Node& node : graph.nodes) {
    for (const auto& input : node.inputs) ++readers_[input.value];
    for (const auto& output : node.outputs) sources_[output.value] = &node;
  }
  for (const auto& output : graph.outputs) ++readers_[output.value];
}

Usage::~Usage() {
  std::erase_if(graph_.nodes, [](const Node& node) { return node.outputs.empty(); });
}

Node* Usage::Source(int value) const { return sources_[value]; }

Node* Usage::SoleSource(int value) const {
  return readers_[value] == 1 ? sources_[value] : nullptr;
}

Node& Usage::Absorb(Node& first, Node& second, std::string note) {
  sources_[first.y()] = nullptr;
  first.outputs = second.outputs;
  absl::StrAppend(&first.label, ", ", second.label);
  first.notes.push_back(std::move(note));
  second = std::move(first);
  Remove(first);
  return second;
}

}  // namespace kiln
