#include "core/passes/raising/attention_masks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "core/ops/registry.h"
#include "core/ops/size_expression.h"
#include "core/passes/patterns.h"

namespace kiln {
namespace {

// Which index of the scores an axis counts.
enum class Role : uint8_t { kOther, kQuery, kKey };
using Roles = absl::InlinedVector<Role, 4>;

// per_query * query's index + per_key * key's index + constant.
struct Ramp {
  double per_query = 0;
  double per_key = 0;
  double constant = 0;
};

// `roles` line up with the last axes of the value that `origin` was found for.
Roles RolesAtOrigin(const Rewriter& rewriter, const CopySource& origin, const Roles& roles) {
  Roles own(rewriter.value(origin.value).rank(), Role::kOther);
  for (size_t axis = 0; axis < origin.axes.size(); ++axis) {
    if (origin.axes[axis] == CopySource::kCopied) continue;
    own[origin.axes[axis]] = roles[roles.size() - origin.axes.size() + axis];
  }
  return own;
}

std::optional<Ramp> FindRamp(Rewriter& rewriter, int value, const Roles& roles, int depth);

// The left operand of an op on integers, plus `sign` times the right.
std::optional<Ramp> CombineRamps(Rewriter& rewriter, const Node& node, double sign,
                                 const Roles& roles, int depth) {
  const auto& attributes = AttributesAs<v1::Arithmetic>(node.op);
  std::optional<Ramp> a = FindRamp(rewriter, node.x(), roles, depth + 1);
  std::optional<Ramp> b;
  // Larger numbers might wrap.
  if (attributes.has_scalar() && std::abs(attributes.scalar()) < 1 << 20) {
    b = Ramp{.constant = attributes.scalar()};
  } else if (node.inputs.contains("other")) {
    b = FindRamp(rewriter, node.inputs.at("other"), roles, depth + 1);
  }
  if (!a || !b) return std::nullopt;
  if (attributes.reverse()) std::swap(a, b);
  return Ramp{a->per_query + sign * b->per_query, a->per_key + sign * b->per_key,
              a->constant + sign * b->constant};
}

std::optional<Ramp> FindRamp(Rewriter& rewriter, int value, const Roles& roles, int depth) {
  constexpr int kDeepest = 6;
  const CopySource origin = FindCopySource(rewriter, value);
  const Node* node = rewriter.Source(origin.value);
  const DType dtype = rewriter.value(origin.value).dtype;
  if (node == nullptr || depth > kDeepest || (dtype != DType::kInt64 && dtype != DType::kInt32)) {
    return std::nullopt;
  }
  const Roles own = RolesAtOrigin(rewriter, origin, roles);
  // No ramp this shallow leaves INT32 for any length that attention could run.
  if (node->op.has_cast()) return FindRamp(rewriter, node->x(), own, depth + 1);
  if (node->op.has_add() || node->op.has_sub()) {
    return CombineRamps(rewriter, *node, node->op.has_add() ? 1 : -1, own, depth);
  }
  if (!node->op.has_arange() || own[0] == Role::kOther) return std::nullopt;
  const v1::Arange& range = node->op.arange();
  const std::optional<int64_t> start = range.has_start() ? SizeLiteral(range.start()) : 0;
  if (!start || *start < 0 || *start > 1 << 20 || (range.has_step() && range.step() != 1)) {
    return std::nullopt;
  }
  return Ramp{own[0] == Role::kQuery ? 1.0 : 0.0, own[0] == Role::kKey ? 1.0 : 0.0,
              static_cast<double>(*start)};
}

// Whether `origin` is `hidden` exactly where the key's index is above the query's.
bool IsCausal(Rewriter& rewriter, const CopySource& origin, bool hidden) {
  const Node* node = rewriter.Source(origin.value);
  if (node == nullptr) return false;
  const v1::Op& op = node->op;
  const bool lower = op.has_lower() || op.has_lower_equal();
  if (!lower && !op.has_greater() && !op.has_greater_equal()) return false;
  const Roles roles =
      RolesAtOrigin(rewriter, origin, {Role::kOther, Role::kOther, Role::kQuery, Role::kKey});
  const std::optional<Ramp> lead = CombineRamps(rewriter, *node, -1, roles, 0);
  if (!lead || lead->per_query != -lead->per_key) return false;
  const auto holds = [&](double keys_ahead) {
    const double difference = lead->per_key * keys_ahead + lead->constant;
    if (difference == 0) return op.has_lower_equal() || op.has_greater_equal();
    return (difference < 0) == lower;
  };
  // It is monotonic, so it changes only once.
  return holds(0) != hidden && holds(1) == hidden;
}

// The origin of `mask`, beyond any negations, each of which flips `hidden`.
CopySource FindMaskOrigin(Rewriter& rewriter, int mask, bool& hidden) {
  constexpr int kMostSteps = 4;
  CopySource origin = FindCopySource(rewriter, mask);
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* node = rewriter.Source(origin.value);
    if (node == nullptr || !node->inputs.contains("x") ||
        IsFloat(rewriter.value(node->x()).dtype)) {
      break;
    }
    const std::optional<WithScalar> equal = ScalarOperation(node, v1::Op::kEqual);
    const std::optional<WithScalar> unequal = ScalarOperation(node, v1::Op::kNotEqual);
    if (node->op.has_bool_not() || (equal && equal->scalar == 0)) {
      hidden = !hidden;
    } else if (node->op.cast().dtype() != v1::BOOL && (!unequal || unequal->scalar != 0)) {
      break;
    }
    const CopySource earlier = FindCopySource(rewriter, node->x());
    origin.value = earlier.value;
    for (int64_t& axis : origin.axes) {
      if (axis != CopySource::kCopied) axis = earlier.axes[axis];
    }
  }
  return origin;
}

// `mask`, which is the same for every head, as [batch, queries, keys].
int AsMaskAttn(Rewriter& rewriter, int mask, bool has_heads, int query, int key) {
  if (has_heads && rewriter.value(mask).rank() >= 3) {
    v1::Op first;
    first.mutable_slice()->set_dim(-3);
    first.mutable_slice()->set_end(1);
    v1::Op squeeze;
    squeeze.mutable_squeeze()->set_dim(-3);
    mask = rewriter.Add(squeeze, {{"x", rewriter.Add(first, {{"x", mask}})}});
  }
  v1::Op expand;
  for (const char* size : {"like[0]", "like[1]", "like1[1]"})
    expand.mutable_expand()->add_shape(size);
  return rewriter.Add(expand, {{"x", mask}, {"like", query}, {"like1", key}});
}

}  // namespace

std::optional<ScoreMask> ReadScoreMask(Rewriter& rewriter, int mask, const Shape& scores, int query,
                                       int key) {
  constexpr int64_t kCopied = CopySource::kCopied;
  bool hidden = true;
  CopySource origin = FindMaskOrigin(rewriter, mask, hidden);
  origin.axes.insert(origin.axes.begin(), scores.size() - origin.axes.size(), kCopied);
  if (scores.size() == 3) origin.axes.insert(origin.axes.begin() + 1, kCopied);
  if (origin.axes[1] != kCopied) return std::nullopt;
  const int64_t batch = scores[0];
  const int64_t queries = scores.end()[-2];
  const int64_t keys = scores.back();
  const int64_t first = batch == 1 ? kCopied : 0;
  const Shape sizes = rewriter.value(origin.value).sizes;
  if (origin.axes == Shape{first, kCopied, kCopied, 1} && sizes == Shape{batch, keys}) {
    return ScoreMask{hidden ? ScoreMask::kPad : ScoreMask::kKeep, origin.value};
  }
  if (queries == keys && IsCausal(rewriter, origin, hidden)) return ScoreMask{ScoreMask::kCausal};
  if (hidden && origin.axes == Shape{first, kCopied, 1, 2} &&
      sizes == Shape{batch, queries, keys}) {
    return ScoreMask{ScoreMask::kAny, origin.value};
  }
  return ScoreMask{ScoreMask::kAny, AsMaskAttn(rewriter, mask, scores.size() == 4, query, key)};
}

}  // namespace kiln
