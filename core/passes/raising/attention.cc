#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/graph/attributes.h"
#include "core/passes/patterns.h"
#include "core/passes/raising/attention_masks.h"
#include "core/passes/raising/rules.h"

namespace kiln {
namespace {

constexpr double kNoScore = -std::numeric_limits<double>::infinity();

// A softmax over the last axis.
struct Weighing {
  int scores;
  bool quiet = false;
  // Whether a query whose scores are all -inf gets weights of 0, and not NaN.
  bool safe = false;
};

// x, if `largest` is the maximum of its last axis, with 0 in place of -inf.
std::optional<int> GuardedMaximum(const Rewriter& rewriter, int largest) {
  const Node* guard = rewriter.Source(largest, v1::Op::kWhere);
  if (guard == nullptr || !guard->op.where().has_scalar() || guard->op.where().scalar() != 0) {
    return std::nullopt;
  }
  const auto test = ScalarOperation(rewriter.Source(guard->inputs.at("mask")), v1::Op::kEqual);
  if (!test || test->x != guard->x() || test->scalar != kNoScore) return std::nullopt;
  return ReducedAlongLast(rewriter, guard->x(), v1::Op::kMaxDim);
}

// e^(x - m) / (sum e^(x - m) + e^-m), as Burn writes it.
std::optional<Weighing> FindQuietSoftmax(const Rewriter& rewriter, int weights) {
  const auto ratio = Operands(rewriter.Source(weights), v1::Op::kDiv);
  if (!ratio) return std::nullopt;
  const std::optional<int> shifted = OperandOf(rewriter, (*ratio)[0], v1::Op::kExp);
  const auto total = Operands(rewriter.Source((*ratio)[1]), v1::Op::kAdd);
  const auto parts = shifted ? Operands(rewriter.Source(*shifted), v1::Op::kSub) : std::nullopt;
  if (!total || !parts) return std::nullopt;
  const auto [scores, largest] = *parts;
  const std::optional<int> negated = OperandOf(rewriter, (*total)[1], v1::Op::kExp);
  if (ReducedAlongLast(rewriter, (*total)[0], v1::Op::kSumDim) != (*ratio)[0] || !negated ||
      OperandOf(rewriter, *negated, v1::Op::kNeg) != largest ||
      GuardedMaximum(rewriter, largest) != scores) {
    return std::nullopt;
  }
  return Weighing{scores, /*quiet=*/true, /*safe=*/true};
}

std::optional<Weighing> FindWeighing(const Rewriter& rewriter, int weights) {
  const Node* node = rewriter.Source(weights, v1::Op::kSoftmax);
  if (node == nullptr) return FindQuietSoftmax(rewriter, weights);
  const v1::Softmax& softmax = node->op.softmax();
  const int rank = rewriter.value(weights).rank();
  if (softmax.has_dim() && AxisAt(softmax.dim(), rank) != rank - 1) return std::nullopt;
  return Weighing{node->x(), /*quiet=*/false, softmax.safe()};
}

// query * key * scale, with `fill` where any of the masks is true.
struct Scores {
  int query = 0;
  // [..., head size, keys].
  int key = 0;
  double scale = 1;
  std::optional<double> fill = std::nullopt;
  std::vector<int> masks = {};
};

std::optional<Scores> FindScores(const Rewriter& rewriter, int value) {
  constexpr int kMostSteps = 8;
  const Value whole = rewriter.value(value);
  Scores scores;
  const auto unscale = [&](int& scaled) {
    const std::optional<WithScalar> scaling = Scaling(rewriter.Source(scaled));
    if (!scaling || !(scaling->scalar > 0) || !std::isfinite(scaling->scalar)) return false;
    scores.scale *= scaling->scalar;
    scaled = scaling->x;
    return true;
  };
  for (int step = 0; step < kMostSteps && rewriter.value(value) == whole; ++step) {
    if (unscale(value)) continue;
    if (const Node* product = rewriter.Source(value, v1::Op::kMatmul)) {
      scores.query = product->x();
      scores.key = product->inputs.at("other");
      unscale(scores.query);
      unscale(scores.key);
      return scores;
    }
    const Node* where = rewriter.Source(value, v1::Op::kWhere);
    if (where == nullptr || !where->op.where().has_scalar()) break;
    const double fill = static_cast<float>(where->op.where().scalar() * scores.scale);
    if (scores.fill.value_or(fill) != fill) break;
    scores.fill = fill;
    scores.masks.push_back(where->inputs.at("mask"));
    value = where->x();
  }
  return std::nullopt;
}

// `order` leads from the axes of `heads` to [batch, length, heads, head size], of which the last
// two are then merged. One head has no such axis.
int JoinHeads(Rewriter& rewriter, int heads, const Shape& order) {
  const int moved = rewriter.Add(PermuteOp(order), {{"x", heads}});
  if (order.size() == 3) return moved;
  v1::Op flatten;
  flatten.mutable_flatten()->set_start_dim(2);
  return rewriter.Add(flatten, {{"x", moved}});
}

int SplitHeads(Rewriter& rewriter, int joined, int64_t heads, int64_t head_size) {
  v1::Op split;
  for (const int64_t size : Shape{0, 0, heads, head_size}) split.mutable_reshape()->add_shape(size);
  return rewriter.Add(PermuteOp({0, 2, 1, 3}), {{"x", rewriter.Add(split, {{"x", joined}})}});
}

// Adds what `mask` hides to an attention. Returns false if it cannot.
bool AddMask(Rewriter& rewriter, const std::optional<ScoreMask>& mask, v1::Attention& attention,
             Wires& inputs) {
  if (!mask) return false;
  if (mask->kind == ScoreMask::kCausal) {
    attention.set_causal(true);
    return true;
  }
  const std::string_view port = mask->kind == ScoreMask::kPad    ? "mask_pad"
                                : mask->kind == ScoreMask::kKeep ? "mask_keep"
                                                                 : "mask_attn";
  if (!inputs.contains(port)) {
    inputs.Add(port, mask->value);
    return true;
  }
  v1::Op both;
  if (mask->kind == ScoreMask::kKeep) {
    both.mutable_bool_and();
  } else {
    both.mutable_bool_or();
  }
  inputs.at(port) = rewriter.Add(both, {{"x", inputs.at(port)}, {"other", mask->value}});
  return true;
}

// Whether the operands are FP32 with the same batch, heads and head size, none of which broadcasts.
bool FitsAttention(const Value& query, const Value& key, const Value& value) {
  const int rank = query.rank();
  if (rank != 3 && rank != 4) return false;
  for (const Value* operand : {&query, &key, &value}) {
    if (operand->dtype != DType::kFp32 || operand->rank() != rank ||
        !std::equal(query.sizes.begin(), query.sizes.end() - 2, operand->sizes.begin())) {
      return false;
    }
  }
  const int64_t head_size = query.sizes.back();
  return head_size > 0 && (rank == 3 || query.sizes[1] > 0) && key.sizes[rank - 2] == head_size &&
         value.sizes.back() == head_size;
}

}  // namespace

std::optional<int> RaiseAttention(Rewriter& rewriter, Node& node) {
  // If the weights have another reader, they must be computed anyway.
  if (!node.op.has_matmul() || !rewriter.HasOneReader(node.x())) return std::nullopt;
  const std::optional<Weighing> weighing = FindWeighing(rewriter, node.x());
  const auto scores = weighing ? FindScores(rewriter, weighing->scores) : std::nullopt;
  const int value = node.inputs.at("other");
  if (!scores || !FitsAttention(rewriter.value(scores->query), rewriter.value(scores->key),
                                rewriter.value(value))) {
    return std::nullopt;
  }
  const Shape sizes = rewriter.value(weighing->scores).sizes;
  const bool has_heads = sizes.size() == 4;
  const int64_t heads = has_heads ? sizes[1] : 1;
  const int64_t head_size = rewriter.value(value).sizes.back();
  const Shape order = has_heads ? Shape{0, 2, 1, 3} : Shape{0, 1, 2};
  Wires inputs = {
      {"query", JoinHeads(rewriter, scores->query, order)},
      {"key", JoinHeads(rewriter, scores->key, has_heads ? Shape{0, 3, 1, 2} : Shape{0, 2, 1})},
      {"value", JoinHeads(rewriter, value, order)}};
  v1::Op op;
  v1::Attention& attention = *op.mutable_attention();
  attention.set_n_heads(heads);
  if (weighing->quiet) attention.set_quiet_softmax(true);
  if (scores->fill) attention.set_min_float(static_cast<float>(*scores->fill));
  for (const int mask : scores->masks) {
    const auto read = ReadScoreMask(rewriter, mask, sizes, inputs.at("query"), inputs.at("key"));
    if (!AddMask(rewriter, read, attention, inputs)) return std::nullopt;
  }
  // Under -inf, `attention` gives 0 for a query that sees no key, as only a causal mask rules out.
  if (scores->fill == kNoScore && !weighing->safe && inputs.size() > 3) return std::nullopt;
  if (const double factor = scores->scale * std::sqrt(head_size); !IsNear(factor, 1)) {
    v1::Op scale;
    scale.mutable_mul()->set_scalar(static_cast<float>(factor));
    inputs.at("query") = rewriter.Add(scale, {{"x", inputs.at("query")}});
  }
  const int y = rewriter.Add(op, inputs, {}, "raised");
  return has_heads ? SplitHeads(rewriter, y, heads, head_size) : y;
}

}  // namespace kiln
