// What an op does along each axis. From this, a graph learns which of its sizes are equal, whether
// any input can run, and whether requests can be batched and padded.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/tensor/named.h"

namespace kiln {
namespace v1 {
class Op;
}

struct AxisRule;
struct Rewrites;

// A size that only a request will tell is a symbol: a number below kUnknownSize. Equal symbols have
// equal sizes in every request.
using SizeList = std::span<const int64_t>;

// A graph's node as its op's rules see it. The op's `infer` has accepted it. It borrows everything.
struct OpNode {
  SizeList x() const { return inputs.at("x"); }
  // The first output.
  SizeList y() const { return outputs[0].value; }
  // The rule's `dim`, counted from the first axis of x.
  int dim() const;
  // The rule's `follow`.
  std::optional<int> Follow(std::string_view port, int axis, size_t output = 0) const;

  const v1::Op& op;
  const AxisRule& axes;
  const Rewrites& rewrites;
  Named<SizeList> inputs = {};
  Named<SizeList> weights = {};
  Named<SizeList> outputs = {};
};

// An axis of n elements becomes one of ceil((n + growth) / stride).
struct Striding {
  int64_t growth;
  int64_t stride;
};

struct KeyMasking {
  bool causal;
  // Whether hidden keys seldom get any weight that FP32 can hold. A run in which they do says so in
  // Context::padding_counts.
  bool hides_keys;
};

// Only `follow` is required. Leaving out another member is safe: the graph then knows less.
struct AxisRule {
  // The axis of `output` whose index i depends, of the input at `port`, only on index i of `axis`.
  // Nothing if the op mixes, picks from or merges that axis.
  std::optional<int> (*follow)(const OpNode& node, std::string_view port, int axis,
                               size_t output) = nullptr;
  // The symbol that an output's size equals, if it is known. Without one, the size is that of the
  // axis of x that `follow` leads there.
  std::optional<int64_t> (*size)(const OpNode& node, size_t output, int axis) = nullptr;

  // For an op that works along one axis of x: its attribute `dim`, or the default for that.
  int64_t (*dim)(const v1::Op& op) = nullptr;
  // Whether it reduces `dim` to one element, leaving out what `mask_pad` or `mask_keep` hides.
  bool reduces = false;
  // Whether its output's size along `dim` is the sum of its inputs'.
  bool joins = false;
  // Whether it reads only the first index of `dim`.
  bool (*takes_first)(const v1::Op& op) = nullptr;

  // Whether its inputs and weights broadcast as in NumPy.
  bool broadcasts = false;
  // Whether it gives the elements of x in their order, in another shape.
  bool regroups = false;
  // For an op that only reorders axes: the axis of x that each axis of y is.
  Shape (*permutation)(const v1::Op& op, int rank) = nullptr;

  // Whether each size of y grows with the same size of x in regular steps, without end.
  bool (*grows_in_steps)(const v1::Op& op) = nullptr;
  // The formula for one such axis, if it is that simple.
  std::optional<Striding> (*striding)(const OpNode& node, int axis) = nullptr;

  // The size that its weights require of the last axis of x.
  std::optional<int64_t> (*width)(const OpNode& node) = nullptr;
  // The pairs of sizes that must be equal, though `follow` leads them to no one axis.
  std::vector<std::pair<int64_t, int64_t>> (*equal_sizes)(const OpNode& node) = nullptr;

  // Whether index i of axis 1 depends on no later one, so that padding at the end changes nothing.
  bool looks_only_back = false;
  // For an attention on `query`, `key` and `value`, each [batch, length, width].
  KeyMasking (*attention)(const v1::Op& op) = nullptr;

  // For an op that gives indices: one that every run gives, as large as is known.
  std::optional<int64_t> (*index_reached)(const OpNode& node) = nullptr;
  // For an op whose x holds indices: the first that it refuses.
  std::optional<int64_t> (*index_limit)(const OpNode& node) = nullptr;
};

// The usual values of `follow`.
std::optional<int> FollowNoAxis(const OpNode& node, std::string_view port, int axis, size_t output);
// Aligned at the last axis, as broadcasting does.
std::optional<int> FollowEveryAxis(const OpNode& node, std::string_view port, int axis,
                                   size_t output);
std::optional<int> FollowAllButDim(const OpNode& node, std::string_view port, int axis,
                                   size_t output);
// These two follow x and `residual`, and no weight that a request sends.
std::optional<int> FollowAllButLast(const OpNode& node, std::string_view port, int axis,
                                    size_t output);
std::optional<int> FollowFirstAxis(const OpNode& node, std::string_view port, int axis,
                                   size_t output);

// The `size` of an op whose output has the sizes of x.
std::optional<int64_t> SizeOfX(const OpNode& node, size_t output, int axis);

// For an op that may mix any element with any other. A graph that has one is never batched.
inline constexpr AxisRule kMixesEveryAxis = {.follow = FollowNoAxis};

inline std::optional<int> AxisIf(bool followed, int axis) {
  return followed ? std::optional(axis) : std::nullopt;
}

// The axis that `dim` means, which counts from the end if it is negative.
inline int AxisAt(int64_t dim, size_t rank) {
  return static_cast<int>(dim < 0 ? dim + static_cast<int64_t>(rank) : dim);
}

// A product of sizes.
struct Volume {
  static Volume Of(SizeList sizes);

  friend bool operator==(const Volume&, const Volume&) = default;

  uint64_t known = 1;
  // Sorted.
  Shape symbols;
};

}  // namespace kiln
