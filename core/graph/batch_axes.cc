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
#include "core/graph/size_references.h"
#include "core/ops/mask.h"
#include "core/ops/registry.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {
namespace {

// Follows one named axis of the inputs through a graph. A reshape may merge it with the axes after
// it, and the merged axis is then followed until another reshape splits it off again.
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
      if (found == sizes.end() || Mark(input.value, found - sizes.begin(), symbol_)) continue;
      return absl::UnknownError(absl::StrCat("input ", Quoted(input.name), " has that axis twice"));
    }
    for (const Node& node : graph_.nodes) {
      if (Pass(node)) continue;
      return absl::UnknownError(
          absl::StrCat(node.label, " (", OpName(node.op), ") may mix that axis"));
    }
    return absl::OkStatus();
  }

  // Where the value has the axis, if it does and the axis is not merged.
  std::optional<int> axis(int value) const {
    return axes_[value] && SizeAt(value) == symbol_ ? axes_[value] : std::nullopt;
  }
  // As in Batching::Axes.
  std::optional<int> padding(int input) const { return paddings_[input]; }
  bool masked() const {
    return std::ranges::any_of(paddings_, [](auto padding) { return padding.has_value(); });
  }

 private:
  int64_t SizeAt(int value) const { return graph_.values[value].sizes[*axes_[value]]; }

  // How often the axis's size is a factor of these sizes.
  int64_t Multiplicity(SizeList sizes) const {
    return std::ranges::count(graph_.algebra.Factors(sizes).symbols, symbol_);
  }

  // Returns false unless that axis has `size`, and no other grows with it.
  bool Mark(int value, int axis, int64_t size) {
    const Shape& sizes = graph_.values[value].sizes;
    axes_[value] = axis;
    return sizes[axis] == size && Multiplicity(sizes) == 1;
  }

  // Whether a size expression of `node` reads the axis through a size port.
  bool Reads(const Node& node, std::string_view expression) const {
    const absl::StatusOr<SizeTerms> terms = ParseSizeExpression(expression);
    return terms.ok() && std::ranges::any_of(*terms, [&](const SizeTerm& term) {
             return term.reference && IsSizePort(term.reference->name) &&
                    AxisAt(node, term.reference->name) == term.reference->axis;
           });
  }

  std::optional<int> AxisAt(const Node& node, std::string_view port) const {
    return node.inputs.contains(port) ? axes_[node.inputs.at(port)] : std::nullopt;
  }

  bool Pass(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](auto& in) { return axes_[in.value].has_value(); })) {
      return true;
    }
    const OpNode rules = Describe(graph_, node);
    const std::vector<std::string> expressions = SizeExpressionsOf(node.op);
    const int64_t readers = std::ranges::count_if(
        expressions, [&](const std::string& expression) { return Reads(node, expression); });
    const bool in_data = std::ranges::any_of(
        node.inputs, [&](auto& in) { return !IsSizePort(in.name) && axes_[in.value].has_value(); });
    if (!in_data && !expressions.empty() && readers == 0) return true;
    if (!(in_data ? PassData(node, rules) : PassSpread(node, rules))) return false;
    // An expression may read the axis's size only to give that axis its size.
    const std::optional<int> axis = axes_[node.y()];
    return readers == 0 || (readers == 1 && axis && Reads(node, SizeExpressionOf(rules, *axis)));
  }

  // For a node that makes the axis from its size alone.
  bool PassSpread(const Node& node, const OpNode& rules) {
    const int axis = std::ranges::find(rules.y(), symbol_) - rules.y().begin();
    if (axis == std::ssize(rules.y()) || rules.axes.spread == nullptr) return false;
    const Spread spread = rules.axes.spread(rules, axis);
    return (spread == Spread::kCopies || (spread == Spread::kPrefix && padded_)) &&
           Mark(node.y(), axis, symbol_);
  }

  bool PassData(const Node& node, const OpNode& rules) {
    if (padded_) {
      if (const std::optional<bool> verdict = PassPadding(node, rules)) return *verdict;
    }
    if (rules.axes.regroups) return PassRegrouping(node, rules);
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      std::optional<int> agreed;
      for (const auto& [port, value] : node.inputs) {
        if (!axes_[value] || IsSizePort(port)) continue;
        const std::optional<int> axis = rules.Follow(port, *axes_[value], output);
        if (!axis || agreed.value_or(*axis) != *axis ||
            !Mark(node.outputs[output].value, *axis, SizeAt(value))) {
          return false;
        }
        agreed = axis;
      }
    }
    return true;
  }

  // The axis goes to the one that has as many elements before it.
  bool PassRegrouping(const Node& node, const OpNode& rules) {
    const SizeAlgebra& algebra = graph_.algebra;
    const Volume before = algebra.Factors(rules.x().first(*axes_[node.x()]));
    // Otherwise what is merged with the axis might itself depend on the axis's size.
    const bool may_merge = !padded_ && algebra.Factors(rules.x()) == algebra.Factors(rules.y());
    for (int axis = 0; axis < std::ssize(rules.y()); ++axis) {
      if (Multiplicity(rules.y().subspan(axis, 1)) == 0) continue;
      return algebra.Factors(rules.y().first(axis)) == before &&
             Mark(node.y(), axis, may_merge ? rules.y()[axis] : symbol_);
    }
    return false;
  }

  // Nothing for a node that treats a padded axis as it does any other.
  std::optional<bool> PassPadding(const Node& node, const OpNode& rules) {
    if (rules.axes.attention != nullptr) return PassAttention(node, rules.axes.attention(node.op));
    const std::optional<int> axis = AxisAt(node, "x");
    if (!axis) return std::nullopt;
    if (rules.axes.looks_only_back && *axis == 1) return Mark(node.y(), 1, symbol_);
    if (TakesFirst(rules, *axis)) return true;
    if (Reduces(rules, *axis))
      return std::ranges::any_of(node.inputs.names(), IsPaddingMask) && UseMasks(node);
    return std::nullopt;
  }

  bool PassAttention(const Node& node, KeyMasking masking) {
    const bool queries = AxisAt(node, "query").has_value();
    const bool keys = node.inputs.contains("key") ? AxisAt(node, "key").has_value() : queries;
    bool has_mask = false;
    for (const auto& [port, value] : node.inputs) {
      const bool expected = port == "query" ? queries : keys;
      if (port == "mask_attn" || port == "attn_bias" ||
          axes_[value] != (expected ? std::optional(1) : std::nullopt)) {
        return false;
      }
      has_mask = has_mask || IsPaddingMask(port);
    }
    const auto [causal, hides_keys] = masking;
    if (causal && queries != keys) return false;
    if (keys && !(hides_keys && (has_mask || causal) && UseMasks(node))) return false;
    return !queries || Mark(node.y(), 1, symbol_);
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
