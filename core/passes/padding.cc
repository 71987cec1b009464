// Burn and PyTorch compute a batch's padded positions like any others, and a caller may read them.
// So the work is skipped only where no output depends on it but through the weight that attention
// gives to hidden keys. A plan runs again with every position if it finds that there is such
// weight. Where an output shows the padding, a caller that will not read it can have it skipped.

#include "core/ops/attention/padding.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/graph/attributes.h"
#include "core/graph/axes.h"
#include "core/ops/mask.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"
#include "core/passes/per_token.h"

namespace kiln {
namespace {

// A value, and whether it is `mask_pad` or `mask_keep`.
using Mask = std::pair<int, std::string_view>;

// Its padding mask, if it has just one.
std::optional<Mask> MaskOf(const Node& node) {
  if (node.inputs.contains("mask_pad") == node.inputs.contains("mask_keep")) return std::nullopt;
  const std::string_view port = node.inputs.contains("mask_pad") ? "mask_pad" : "mask_keep";
  return Mask(node.inputs.at(port), port);
}

// Packs the tokens of one mask.
class TokenPacker {
 public:
  TokenPacker(Graph& graph, Mask mask) : graph_(graph), mask_(std::move(mask)) {}

  void Run(bool may_be_unread) {
    FindGrids();
    std::vector<bool> region = Packable(/*unobserved=*/true);
    if (may_be_unread && !HasAttention(region)) {
      const std::vector<bool> all = Packable(/*unobserved=*/false);
      only_if_unread_ = HasAttention(all);
      if (only_if_unread_) region = all;
    }
    region = Trim(std::move(region));
    for (size_t index = 0; Node& node : std::exchange(graph_.nodes, {})) {
      if (region[index++]) {
        Pack(node);
      } else {
        Unpack(node.inputs, node.label);
      }
      graph_.nodes.push_back(std::move(node));
    }
    if (only_if_unread_) Unpack(graph_.outputs, std::string(graph_.nodes.back().label));
  }

 private:
  // The sizes of the batch and of the length.
  using Grid = std::pair<int64_t, int64_t>;

  Grid GridOf(int value) const {
    const Shape& sizes = graph_.values[value].sizes;
    return {sizes[0], sizes[1]};
  }

  int Rank(int value) const { return graph_.values[value].rank(); }

  bool AttendsUnderMask(const Node& node) const {
    return HidesKeys(Describe(graph_, node)) && MaskOf(node) == mask_ &&
           !node.inputs.contains("mask_attn");
  }

  // The mask's own, and those that an attention checks against it.
  void FindGrids() {
    grids_ = {GridOf(mask_.first)};
    for (const Node& node : graph_.nodes) {
      if (!AttendsUnderMask(node)) continue;
      grids_.insert(GridOf(node.inputs.at(node.inputs.contains("key") ? "key" : "query")));
    }
  }

  // Whether each token of its output needs only the same token of its inputs, or only tokens.
  bool IsPackable(const Node& node) const {
    if (Rank(node.y()) < 3 || !grids_.contains(GridOf(node.y()))) return false;
    if (!AttendsUnderMask(node)) return TreatsPositionsAlone(graph_, node);
    return std::ranges::all_of(node.inputs, [&](const auto& input) {
      if (input.name == "attn_bias") return CoversGrid(input.value, GridOf(node.y()));
      return IsPaddingMask(input.name) || HaveSamePositions(graph_, input.value, node.y());
    });
  }

  // Whether `bias` has the right sizes in every request. A packed attention cannot check that.
  bool CoversGrid(int bias, Grid grid) const {
    const Shape& sizes = graph_.values[bias].sizes;
    return (sizes[2] == 1 || sizes[2] == grid.second) && sizes[3] == grid.second;
  }

  // Whether it attends to the tokens from queries that lie elsewhere, such as one position's. It
  // then reads its keys and values unpacked, and hides their padding.
  bool AttendsFromOutside(const Node& node) const {
    return AttendsUnderMask(node) && !grids_.contains(GridOf(node.y()));
  }

  bool PoolsTokens(const Node& node) const {
    const OpNode rules = Describe(graph_, node);
    return TakesFirst(rules, 1) || (Reduces(rules, 1) && MaskOf(node) == mask_);
  }

  bool HasAttention(const std::vector<bool>& region) const {
    for (size_t index = 0; index < region.size(); ++index) {
      if (region[index] && AttendsUnderMask(graph_.nodes[index])) return true;
    }
    return false;
  }

  // By node: whether it can be packed and, if `unobserved`, nothing depends on its padded
  // positions.
  std::vector<bool> Packable(bool unobserved) const {
    std::vector<bool> observed(graph_.values.size());
    for (const auto& output : graph_.outputs) observed[output.value] = true;
    std::vector<bool> region(graph_.nodes.size());
    for (size_t index = region.size(); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      // No node before the mask is made can know its tokens.
      if (std::ranges::count(node.outputs, mask_.first, &Wires::Entry::value) > 0) break;
      region[index] = !(unobserved && observed[node.y()]) && IsPackable(node);
      if (const int* bias = node.inputs.Find("attn_bias")) observed[*bias] = true;
      if (region[index] || PoolsTokens(node)) continue;
      const bool hides_padding = AttendsFromOutside(node);
      for (const auto& [port, value] : node.inputs) {
        if (!hides_padding || port == "query") observed[value] = true;
      }
    }
    return region;
  }

  // Packing costs as much as a cheap op does, so it waits for the first costly one.
  std::vector<bool> Trim(std::vector<bool> region) {
    for (size_t index = 0; index < region.size(); ++index) {
      const Node& node = graph_.nodes[index];
      const bool follows = std::ranges::any_of(
          node.inputs, [&](const auto& input) { return only_packed_.contains(input.value); });
      const OpNode rules = Describe(graph_, node);
      if (region[index] && (follows || rules.rewrites.per_token == PerToken::kCostly)) {
        only_packed_.insert(node.y());
      } else {
        region[index] = false;
        // Under a causal mask, a first query sees no key if the first is padding.
        const bool looks_back = AttendsFromOutside(node) && rules.axes.attention(node.op).causal;
        reads_first_ = reads_first_ || (follows && (TakesFirst(rules, 1) || looks_back));
      }
    }
    return region;
  }

  void AddInternal(const InternalOp& op, Wires inputs, Wires outputs, const std::string& label) {
    graph_.nodes.push_back({.inputs = std::move(inputs),
                            .label = label,
                            .outputs = std::move(outputs),
                            .internal = &op});
  }

  void AddFinder(const std::string& label) {
    tokens_ = graph_.algebra.NewSymbol();
    found_ = {{"rows", graph_.AddValue({DType::kInt64, {tokens_}})},
              {"lengths", graph_.AddValue({DType::kInt64, {GridOf(mask_.first).first}})},
              {"starts", graph_.AddValue({DType::kInt64, {GridOf(mask_.first).first}})},
              {"mask_pad", graph_.AddValue({DType::kBool, {tokens_}})}};
    const InternalOp& finder = only_if_unread_ ? kFindTokensIfUnread
                               : reads_first_  ? kFindTokensAndFirst
                                               : kFindTokens;
    AddInternal(finder, {{mask_.second, mask_.first}}, found_, label);
  }

  void AddMove(const InternalOp& op, int from, int to, const std::string& label) {
    AddInternal(op, {{"x", from}, {"rows", found_.at("rows")}, {"mask", mask_.first}}, {{"y", to}},
                label);
  }

  // A new value, which has the tokens of `value`.
  int AddPacked(int value) {
    Value packed = graph_.values[value];
    packed.sizes.erase(packed.sizes.begin());
    packed.sizes[0] = tokens_;
    return packed_[value] = graph_.AddValue(std::move(packed));
  }

  void Pack(Node& node) {
    if (found_.empty()) AddFinder(node.label);
    const AxisRule& rule = DefinitionOf(node.op).axes;
    if (rule.dim != nullptr) SetDim(AxisAt(rule.dim(node.op), Rank(node.y())) - 1, node.op);
    Wires inputs;
    for (const auto& [port, value] : node.inputs) {
      if (IsPaddingMask(port)) continue;
      if (port == "attn_bias") {
        Unpack({{port, value}}, node.label);
        inputs.Add(port, value);
        continue;
      }
      if (!packed_.contains(value)) AddMove(kPackTokens, value, AddPacked(value), node.label);
      inputs.Add(port, packed_.at(value));
    }
    if (rule.attention != nullptr) {
      for (const std::string_view port : {"lengths", "starts", "mask_pad"})
        inputs.Add(port, found_.at(port));
    }
    node.inputs = std::move(inputs);
    node.outputs[0].value = AddPacked(node.y());
    node.notes.emplace_back(only_if_unread_ ? "texts unpadded" : "no padding");
  }

  void Unpack(const Wires& wires, const std::string& label) {
    for (const auto& [port, value] : wires) {
      if (only_packed_.erase(value) > 0) AddMove(kUnpackTokens, packed_.at(value), value, label);
    }
  }

  Graph& graph_;
  const Mask mask_;
  absl::flat_hash_set<Grid> grids_;
  // The region's values, until they are unpacked.
  absl::flat_hash_set<int> only_packed_;
  bool reads_first_ = false;
  bool only_if_unread_ = false;
  // The outputs of find_tokens, and the symbol for their number.
  Wires found_;
  int64_t tokens_ = 0;
  // For a value, the one that has its tokens.
  absl::flat_hash_map<int, int> packed_;
};

void PackEachMask(Graph& graph, bool may_be_unread) {
  // Each costs a walk through the graph.
  constexpr size_t kMostMasks = 8;
  std::vector<Mask> masks;
  for (const Node& node : graph.nodes) {
    const std::optional<Mask> mask = MaskOf(node);
    if (mask && graph.values[mask->first].rank() == 2 && masks.size() < kMostMasks &&
        std::ranges::count(masks, *mask) == 0) {
      masks.push_back(*mask);
    }
  }
  for (const Mask& mask : masks) TokenPacker(graph, mask).Run(may_be_unread);
}

}  // namespace

void SkipPadding(Graph& graph) { PackEachMask(graph, /*may_be_unread=*/false); }
void SkipUnreadPadding(Graph& graph) { PackEachMask(graph, /*may_be_unread=*/true); }

}  // namespace kiln
