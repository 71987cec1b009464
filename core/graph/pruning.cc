#include "core/graph/pruning.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/graph/size_references.h"

namespace kiln {
namespace {

// The passes rewrite each one as the model loads.
constexpr int kMaxSignatures = 16;

using OutputNames = std::set<std::string_view>;

absl::Status CheckOutputsOfSignature(const v1::Manifest::Signature& signature,
                                     const std::vector<std::string_view>& offered,
                                     std::vector<OutputNames>& earlier) {
  if (signature.output().empty()) return Invalid("it needs at least one output");
  OutputNames names;
  for (const std::string& name : signature.output()) {
    if (std::ranges::count(offered, name) == 0) {
      return Invalid("there is no output ", Quoted(name), "; there are ", ListNames(offered));
    }
    if (!names.insert(name).second) return Invalid("it has the output ", Quoted(name), " twice");
  }
  if (const auto same = std::ranges::find(earlier, names); same != earlier.end()) {
    return Invalid("it has the same outputs as signature ", same - earlier.begin() + 1);
  }
  earlier.push_back(std::move(names));
  return absl::OkStatus();
}

// Removes the nodes that no output depends on. Returns, by input, whether its elements are read.
std::vector<bool> KeepLiveNodes(Graph& graph) {
  const int inputs = std::ssize(graph.inputs);
  const Usage usage(graph);
  std::vector<bool> read(graph.values.size());
  for (const auto& output : graph.outputs) read[output.value] = true;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](auto& out) -> bool { return read[out.value]; })) {
      Usage::Remove(node);
    }
    for (const auto& [port, value] : node.inputs) {
      if (value >= inputs || !IsSizePort(port)) read[value] = true;
    }
  }
  read.resize(inputs);
  return read;
}

// An axis's name stands for the first input that has it, which may be one that is not `kept`.
void ReadSizesFromKeptInputs(Graph& graph, std::vector<bool>& kept) {
  const auto is_dropped = [&](int value) { return value < std::ssize(kept) && !kept[value]; };
  const auto move = [&](ValueAxis source) {
    if (!is_dropped(source.value)) return source;
    for (int input = 0; input < std::ssize(kept); ++input) {
      const Shape& sizes = graph.values[input].sizes;
      const auto* same = std::ranges::find(sizes, graph.values[source.value].sizes[source.axis]);
      if (kept[input] && same != sizes.end()) {
        return ValueAxis{input, static_cast<int>(same - sizes.begin())};
      }
    }
    return source;
  };
  for (Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, is_dropped, &Wires::Entry::value)) continue;
    MoveSizeReferences(graph, node, move);
    for (const auto& input : node.inputs) {
      if (is_dropped(input.value)) kept[input.value] = true;
    }
  }
}

// Makes the inputs that are `kept` the first values. Nothing may read the others.
void KeepInputs(Graph& graph, const std::vector<bool>& kept) {
  std::vector<int> numbers(kept.size());
  Wires inputs;
  for (const auto& [name, value] : graph.inputs) {
    if (!kept[value]) continue;
    numbers[value] = static_cast<int>(inputs.size());
    std::swap(graph.values[numbers[value]], graph.values[value]);
    inputs.Add(name, numbers[value]);
  }
  graph.inputs = std::move(inputs);
  const auto renumber = [&](Wires& wires) {
    for (auto& wire : wires) {
      if (wire.value < std::ssize(numbers)) wire.value = numbers[wire.value];
    }
  };
  for (Node& node : graph.nodes) renumber(node.inputs);
  renumber(graph.outputs);
}

}  // namespace

absl::Status CheckSignatures(const v1::Manifest& manifest) {
  if (manifest.signature_size() > kMaxSignatures) {
    return Invalid("it has ", manifest.signature_size(), " signatures, but may have at most ",
                   kMaxSignatures);
  }
  std::vector<std::string_view> offered;
  for (const v1::Manifest::Output& output : manifest.output()) offered.push_back(output.name());
  std::vector<OutputNames> earlier;
  for (const v1::Manifest::Signature& signature : manifest.signature()) {
    const std::string subject = absl::StrCat("signature ", earlier.size() + 1);
    ABSL_RETURN_IF_ERROR(About(subject, CheckOutputsOfSignature(signature, offered, earlier)));
  }
  return absl::OkStatus();
}

Graph Pruned(Graph graph, const v1::Manifest& manifest, const v1::Manifest::Signature& signature) {
  Wires outputs;
  for (const std::string& name : signature.output()) outputs.Add(name, graph.outputs.at(name));
  graph.outputs = std::move(outputs);
  std::vector<bool> kept = KeepLiveNodes(graph);
  ReadSizesFromKeptInputs(graph, kept);
  for (int index = 0; const v1::TensorInfo& input : manifest.input()) {
    if (kept[index++] && input.has_fallback())
      kept[graph.inputs.at(input.fallback().like())] = true;
  }
  KeepInputs(graph, kept);
  return graph;
}

v1::Manifest DeclarationsOf(const Graph& graph, const v1::Manifest& manifest) {
  v1::Manifest declared;
  for (const v1::TensorInfo& input : manifest.input()) {
    if (graph.inputs.contains(input.name())) *declared.add_input() = input;
  }
  for (const v1::TensorInfo& input : manifest.input()) {
    if (input.bounds().empty() || graph.inputs.contains(input.name())) continue;
    for (const v1::AxisBounds& bounds : input.bounds()) {
      const auto heir = std::ranges::find_if(*declared.mutable_input(), [&](const auto& other) {
        return std::ranges::count(other.axes(), bounds.axis()) > 0;
      });
      if (heir != declared.mutable_input()->end()) *heir->add_bounds() = bounds;
    }
  }
  for (const auto& output : graph.outputs) declared.add_output()->set_name(output.name);
  return declared;
}

}  // namespace kiln
