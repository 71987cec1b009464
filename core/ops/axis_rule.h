// What an op does along each axis. From this, a graph learns which of its sizes are equal, whether
// any input can run, and whether requests can be batched and padded.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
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

// A size that is unknown until a request arrives is a symbol: a number below kUnknownSize. Equal
// symbols have equal sizes in every request.
using SizeList = std::span<const int64_t>;

// The view of a graph's node that is passed to its op's rules. The op's `infer` has already
// accepted the node. An OpNode owns none of its data.
struct OpNode {
  SizeList x() const { return inputs.at("x"); }
  // The first output.
  SizeList y() const { return outputs[0].value; }
  // The result of AxisRule::dim, as a non-negative axis of x.
  int dim() const;
  // Calls AxisRule::follow for this node. No axis is followed from a port that gives only sizes.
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
  // Whether masked keys almost always get an attention weight of 0 in FP32. A run in which they get
  // more sets Context::padding_counts.
  bool hides_keys;
};

// How an op fills an axis of y whose size an expression gives, and that no input's axis maps to.
enum class Spread : uint8_t {
  kOther,
  kPrefix,  // What lies at an index does not depend on the axis's size.
  kCopies,  // The same lies at every index.
};

// Only `follow` is required. Omitting any other member is safe: the graph can then prove less about
// its sizes, batching and padding.
struct AxisRule {
  // Maps `axis` of the input at `port` to an axis of `output`, such that index i of the output's
  // axis depends on no index of the input's axis other than i. Returns nullopt if the op mixes,
  // selects from or merges the input's axis.
  std::optional<int> (*follow)(const OpNode& node, std::string_view port, int axis,
                               size_t output) = nullptr;
  // The symbol that the size of an output's axis equals, if known. Otherwise the size is taken from
  // the axis of x that `follow` maps to this axis.
  std::optional<int64_t> (*size)(const OpNode& node, size_t output, int axis) = nullptr;

  // Required of an op that has size expressions, which all its strings must then be (see
  // size_expression.h). Returns the expression for the size of an axis of y, or "" if it has none.
  std::string (*size_expression)(const OpNode& node, int axis) = nullptr;
  Spread (*spread)(const OpNode& node, int axis) = nullptr;

  // For an op that works along one axis of x: the value of its `dim` attribute, or the default.
  int64_t (*dim)(const v1::Op& op) = nullptr;
  // Whether the op reduces `dim` to one element, ignoring what `mask_pad` or `mask_keep` hides.
  bool reduces = false;
  // Whether the output's size along `dim` is the sum of the inputs' sizes.
  bool joins = false;
  // Whether the op reads only the first index of `dim`.
  bool (*takes_first)(const v1::Op& op) = nullptr;

  // Whether the op's inputs and weights broadcast as in NumPy.
  bool broadcasts = false;
  // Whether the output has the elements of x in the same order, but in another shape.
  bool regroups = false;
  // For an op that only reorders axes: for each axis of y, the axis of x that it comes from.
  Shape (*permutation)(const v1::Op& op, int rank) = nullptr;

  // Whether each size of y is an unbounded, periodic step function of the matching size of x, as
  // with a stride or padding.
  bool (*grows_in_steps)(const v1::Op& op) = nullptr;
  // The output's size along one such axis, if a Striding can express it.
  std::optional<Striding> (*striding)(const OpNode& node, int axis) = nullptr;

  // The size that the op's weights require the last axis of x to have.
  std::optional<int64_t> (*width)(const OpNode& node) = nullptr;
  // Pairs of sizes that must be equal, although `follow` does not map them to the same output axis.
  std::vector<std::pair<int64_t, int64_t>> (*equal_sizes)(const OpNode& node) = nullptr;

  // Whether the output at index i of axis 1 depends on no later index of the input, so that padding
  // at the end does not affect it.
  bool looks_only_back = false;
  // For an attention on `query`, `key` and `value`, each [batch, length, width].
  KeyMasking (*attention)(const v1::Op& op) = nullptr;

  // For an op that outputs indices: the largest index that is known to appear in every run.
  std::optional<int64_t> (*index_reached)(const OpNode& node) = nullptr;
  // For an op that numbers the tokens along axis 1: the first token's number.
  int64_t (*first_index)(const v1::Op& op) = nullptr;
  // For an op whose x holds indices: the lowest index that is too large for the op.
  std::optional<int64_t> (*index_limit)(const OpNode& node) = nullptr;
};

// The usual values of `follow`.
std::optional<int> FollowNoAxis(const OpNode& node, std::string_view port, int axis, size_t output);
// Aligns the input's axes with the output's from the last axis, as broadcasting does.
std::optional<int> FollowEveryAxis(const OpNode& node, std::string_view port, int axis,
                                   size_t output);
std::optional<int> FollowAllButDim(const OpNode& node, std::string_view port, int axis,
                                   size_t output);
// These two map the axes of x and `residual` only, and not those of a weight sent with a request.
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

// Converts `dim` to a non-negative axis. A negative `dim` counts from the end.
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
