#include "core/graph/batch_axes.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/graph/axes.h"
#include "core/graph/graph.h"
#include "core/ops/mask.h"
#include "core/ops/registry.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {
namespace {

// Follows one named axis of the inputs through a graph.
class Course {
 public:
  // If the axis is `padded`, a node may also mix it in any way that padding at its end cannot
  // reach.
  Course(const Graph& graph, int64_t symbol, bool padded)
      : graph_(graph),
        symbol_(symbol),
        padded_(padded),
        axes_(graph.values.size()),
        paddings_(graph.inputs.size()) {}

  // Fails unless every node keeps what lies at one index apart from what lies at the others.
  absl::Status Run() {
    for (const auto& input : graph_.inputs) {
      const Shape& sizes = graph_.values[input.value].sizes;
      const auto* found = std::ranges::find(sizes, symbol_);
      if (found == sizes.end() || Mark(input.value, found - sizes.begin())) continue;
      return absl::UnknownError(absl::StrCat("input ", Quoted(input.name), " has that axis twice"));
    }
    for (const Node& node : graph_.nodes) {
      if (Pass(node)) continue;
      return absl::UnknownError(
          absl::StrCat(node.label, " (", OpName(node.op), ") may mix that axis"));
    }
    return absl::OkStatus();
  }

  // Where the value has the axis, if it does.
  std::optional<int> axis(int value) const { return axes_[value]; }
  // As in Batching::Axes.
  std::optional<int> padding(int input) const { return paddings_[input]; }
  bool masked() const {
    return std::ranges::any_of(paddings_, [](auto padding) { return padding.has_value(); });
  }

 private:
  bool Mark(int value, int axis) {
    const Shape& sizes = graph_.values[value].sizes;
    axes_[value] = axis;
    return sizes[axis] == symbol_ && std::ranges::count(sizes, symbol_) == 1;
  }

  std::optional<int> AxisAt(const Node& node, std::string_view port) const {
    return node.inputs.contains(port) ? axes_[node.inputs.at(port)] : std::nullopt;
  }

  bool Pass(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](auto& in) { return axes_[in.value].has_value(); })) {
      return true;
    }
    const OpNode rules = Describe(graph_, node);
    if (padded_) {
      if (const std::optional<bool> verdict = PassPadding(node, rules)) return *verdict;
    }
    const Ports ports = DefinitionOf(node.op).ports(node.op);
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      std::optional<int> agreed;
      for (const auto& [port, value] : node.inputs) {
        if (!axes_[value] || std::ranges::find(ports, port, &Port::name)->shape_only) continue;
        const std::optional<int> axis = rules.Follow(port, *axes_[value], output);
        if (!axis || agreed.value_or(*axis) != *axis) return false;
        agreed = axis;
      }
      if (!agreed || !Mark(node.outputs[output].value, *agreed)) return false;
    }
    return true;
  }

  // Nothing for a node that treats a padded axis as it does any other.
  std::optional<bool> PassPadding(const Node& node, const OpNode& rules) {
    if (rules.axes.attention != nullptr) return PassAttention(node, rules.axes.attention(node.op));
    const std::optional<int> axis = AxisAt(node, "x");
    if (!axis) return std::nullopt;
    if (rules.axes.looks_only_back && *axis == 1) return Mark(node.y(), 1);
    if (TakesFirst(rules, *axis)) return true;
    if (Reduces(rules, *axis)) return node.inputs.size() > 1 && UseMasks(node);
    return std::nullopt;
  }

  bool PassAttention(const Node& node, KeyMasking masking) {
    const bool queries = AxisAt(node, "query").has_value();
    const bool keys = node.inputs.contains("key") ? AxisAt(node, "key").has_value() : queries;
    bool has_mask = false;
    for (const auto& [port, value] : node.inputs) {
      const bool expected = port == "query" ? queries : keys;
      if (port == "mask_attn" || axes_[value] != (expected ? std::optional(1) : std::nullopt)) {
        return false;
      }
      has_mask = has_mask || IsPaddingMask(port);
    }
    const auto [causal, hides_keys] = masking;
    if (causal && queries != keys) return false;
    if (keys && !(hides_keys && (has_mask || causal) && UseMasks(node))) return false;
    return !queries || Mark(node.y(), 1);
  }

  // A mask must come straight from the caller, so that it is known how to extend it.
  bool UseMasks(const Node& node) {
    for (const auto& [port, value] : node.inputs) {
      if (!IsPaddingMask(port)) continue;
      const int padding = port == "mask_pad" ? 1 : 0;
      if (value >= paddings_.size() || graph_.values[value].rank() != 2 || axes_[value] != 1 ||
          paddings_[value].value_or(padding) != padding) {
        return false;
      }
      paddings_[value] = padding;
    }
    return true;
  }

  const Graph& graph_;
  const int64_t symbol_;
  const bool padded_;
  // By value.
  std::vector<std::optional<int>> axes_;
  // By input.
  std::vector<std::optional<int>> paddings_;
};

// The symbol of the axes named "batch", if there is one whose size is free.
std::optional<int64_t> BatchSymbol(const v1::Manifest& manifest, const Graph& graph) {
  for (int input = 0; input < manifest.input_size(); ++input) {
    for (int axis = 0; const std::string& name : manifest.input(input).axes()) {
      const int64_t size = graph.values[input].sizes[axis++];
      if (name == "batch" && size < kUnknownSize) return size;
    }
  }
  return std::nullopt;
}

absl::Status CollectAxes(const Course& batch, std::string_view kind, const Wires& wires,
                         std::vector<Batching::Axes>& list) {
  for (const auto& [name, value] : wires) {
    const std::optional<int> axis = batch.axis(value);
    if (!axis)
      return absl::UnknownError(absl::StrCat(kind, " ", Quoted(name), " has no such axis"));
    list.push_back({.batch = *axis});
  }
  return absl::OkStatus();
}

// Lets requests differ along the second axis of the first mask that hides what is added there.
void AllowPadding(const Graph& graph, int64_t batch, Batching& batching) {
  // Each try costs a walk through the graph.
  constexpr size_t kMostTried = 4;
  std::vector<int64_t> tried;
  for (const auto& mask : graph.inputs) {
    const Value& value = graph.values[mask.value];
    if (IsFloat(value.dtype) || value.rank() != 2 || value.sizes[0] != batch ||
        value.sizes[1] >= 0 || std::ranges::count(tried, value.sizes[1]) > 0) {
      continue;
    }
    if (tried.size() == kMostTried) return;
    Course length(graph, tried.emplace_back(value.sizes[1]), /*padded=*/true);
    if (!length.Run().ok() || !length.masked()) continue;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      batching.inputs[i].length = length.axis(i);
      batching.inputs[i].padding = length.padding(i);
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      batching.outputs[i].length = length.axis(graph.outputs[i].value);
    }
    return;
  }
}

}  // namespace

std::optional<Batching> FindBatching(const v1::Manifest& manifest, const Graph& graph,
                                     std::vector<Warning>& warnings) {
  const std::optional<int64_t> symbol = BatchSymbol(manifest, graph);
  if (!symbol) return std::nullopt;
  Course batch(graph, *symbol, /*padded=*/false);
  Batching batching;
  absl::Status status = batch.Run();
  status.Update(CollectAxes(batch, "input", graph.inputs, batching.inputs));
  status.Update(CollectAxes(batch, "output", graph.outputs, batching.outputs));
  if (!status.ok()) {
    warnings.push_back({"not_batched", absl::StrCat("requests are never batched along the axis ",
                                                    "\"batch\": ", status.message())});
    return std::nullopt;
  }
  AllowPadding(graph, *symbol, batching);
  return batching;
}

}  // namespace kiln
