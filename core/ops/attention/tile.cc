#include "core/ops/attention/tile.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <limits>

#include "core/ops/simd/dispatch.h"
#include "core/ops/simd/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/attention/tile.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/dense/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::dense::HWY_NAMESPACE {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

// This has GCC interleave the long chains of operations of several vectors.
#ifndef __clang__
#pragma GCC push_options
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

// Replaces `count` vectors that lie kPanel apart with 2^(score - largest), and gives their sum.
HWY_NOINLINE Floats Exponentiate(float* scores, int64_t count, Floats largest) {
  constexpr int kTogether = 4;
  Floats total = All(0);
  for (; count >= kTogether; count -= kTogether, scores += kTogether * kPanel) {
    Floats weights[kTogether];
    HWY_UNROLL(4)
    for (int i = 0; i < kTogether; ++i) {
      weights[i] = Exp2(hn::Sub(hn::Load(kTag, scores + i * kPanel), largest));
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kTogether; ++i) {
      hn::Store(weights[i], kTag, scores + i * kPanel);
      total = hn::Add(total, weights[i]);
    }
  }
  for (; count > 0; --count, scores += kPanel) {
    const Floats weight = Exp2(hn::Sub(hn::Load(kTag, scores), largest));
    hn::Store(weight, kTag, scores);
    total = hn::Add(total, weight);
  }
  return total;
}

#ifndef __clang__
#pragma GCC pop_options
#endif

// Attention over a block of keys at a time, rescaling what came before whenever a larger score
// turns up. The queries lie along the vectors, so the softmax needs no sum across lanes, and keys
// and values are read where they are. Scores are in units of log2.
class RunningAttention {
 public:
  explicit RunningAttention(const AttentionTile& tile)
      : tile_(tile),
        width_(DivideUp(tile.queries, kLanes) * kLanes),
        hidden_score_(std::clamp(tile.min_float * kLog2E, -kLargest, kLargest)),
        queries_(tile.scratch),
        sums_(queries_ + tile.head_size * kPanel),
        scores_(sums_ + tile.head_size * kPanel),
        largest_(scores_ + kKeyBlock * kPanel),
        total_(largest_ + kPanel) {
    for (int64_t row = 0; row < tile.head_size; ++row) {
      std::fill_n(queries_ + row * kPanel + (tile.queries - 1) / kVector * kVector, kVector, 0.0F);
    }
    Transpose(tile.query.data, tile.query.pitch, tile.queries, tile.head_size, queries_, kPanel,
              {.factor = tile.factor});
    // The quiet softmax has one more key, whose score and value are 0.
    const bool quiet = tile.softmax == Softmax::kQuiet;
    std::fill_n(largest_, kPanel, quiet ? 0 : -kLargest);
    std::fill_n(total_, kPanel, quiet ? 1 : 0);
  }

  void AddKeys(int64_t begin, int64_t end) {
    const HeadRows key = tile_.key;
    const HeadRows value = tile_.value;
    for (int64_t first = begin; first < end; first += kKeyBlock) {
      const int64_t count = std::min(kKeyBlock, end - first);
      if (tile_.bias) (*tile_.bias)({tile_, queries_, first, count, scores_});
      Multiply({key.data + first * key.pitch, key.pitch, 1, queries_, scores_, kPanel,
                tile_.head_size, tile_.bias.has_value()},
               count, width_);
      Hide(first, count);
      for (int64_t column = 0; column < width_; column += kLanes) Weigh(column, count);
      Multiply({value.data + first * value.pitch, 1, value.pitch, scores_, sums_, kPanel, count,
                started_},
               tile_.head_size, width_);
      started_ = true;
    }
  }

  // Whether a hidden key would have any weight for a query from `first` on, as it does for one that
  // sees no other. A query with a NaN among its weights gets NaN either way.
  bool HiddenKeysCount(int64_t first = 0) const {
    if (std::isinf(tile_.min_float)) return false;
    for (int64_t query = first; query < tile_.queries; query += kLanes) {
      const int64_t left = tile_.queries - query;
      const Floats lead = hn::Sub(LoadUpTo(largest_ + query, left), All(hidden_score_));
      const auto close = hn::And(hn::FirstN(kTag, left), hn::Lt(lead, All(127)));
      if (!hn::AllFalse(kTag, hn::AndNot(hn::IsNaN(LoadUpTo(total_ + query, left)), close))) {
        return true;
      }
    }
    return false;
  }

  // The queries whose weights are finite, but whose sums of values are not.
  std::bitset<kPanel> SpoiledByValues() const {
    std::bitset<kPanel> spoiled;
    for (int64_t column = 0; started_ && column < width_; column += kLanes) {
      Floats nan_unless_finite = All(0);
      for (int64_t row = 0, rows = tile_.head_size; row < rows; ++row) {
        const Floats sum = hn::Load(kTag, sums_ + row * kPanel + column);
        nan_unless_finite = hn::Or(nan_unless_finite, hn::Mul(sum, All(0)));
      }
      if (hn::AllFalse(kTag, hn::IsNaN(nan_unless_finite))) continue;
      for (int64_t lane = 0; lane < std::min(kLanes, tile_.queries - column); ++lane) {
        spoiled[column + lane] = std::isnan(hn::ExtractLane(nan_unless_finite, lane)) &&
                                 !std::isnan(total_[column + lane]);
      }
    }
    return spoiled;
  }

  void Finish() {
    if (!started_) std::fill_n(sums_, tile_.head_size * kPanel, 0);
    const Floats extra = All(tile_.softmax == Softmax::kQuietShifted ? 1 : 0);
    for (int64_t column = 0; column < width_; column += kLanes) {
      Floats scale = hn::Div(All(1), hn::Add(hn::Load(kTag, total_ + column), extra));
      if (std::isinf(tile_.min_float)) {  // A query that sees no key gives 0, as in PyTorch.
        const auto blind = hn::Eq(hn::Load(kTag, largest_ + column), All(hidden_score_));
        const auto spoiled = hn::IsNaN(scale);
        scale = hn::IfThenZeroElse(hn::AndNot(spoiled, blind), scale);
      }
      ScaleSums(column, scale);
    }
    Transpose(sums_, kPanel, tile_.head_size, tile_.queries, tile_.y, tile_.y_pitch);
  }

 private:
  void Hide(int64_t first, int64_t count) {
    if (tile_.padding == nullptr && !tile_.IsBanded() && tile_.mask == nullptr) return;
    for (int64_t key = first; key < first + count; ++key) {
      float* scores = scores_ + (key - first) * kPanel;
      const bool padded = tile_.padding != nullptr && tile_.padding[key] != 0;
      // The query that is at the key's own position.
      const int64_t own = key - tile_.first_query;
      HideQueries(scores, 0, padded ? width_ : std::min(own - tile_.ahead, width_));
      HideQueries(scores, std::max<int64_t>(own + tile_.behind + 1, 0), width_);
      if (tile_.mask == nullptr) continue;
      for (int64_t query = 0; query < tile_.queries; ++query) {
        if (tile_.mask[query * tile_.keys + key] != 0) scores[query] = hidden_score_;
      }
    }
    if (!tile_.masks_queries || tile_.padding == nullptr) return;
    for (int64_t query = 0; query < tile_.queries; ++query) {
      if (tile_.padding[tile_.first_query + query] == 0) continue;
      for (int64_t key = 0; key < count; ++key) scores_[key * kPanel + query] = hidden_score_;
    }
  }

  void HideQueries(float* scores, int64_t begin, int64_t end) const {
    for (int64_t i = begin; i < end; i += kLanes)
      StoreUpTo(All(hidden_score_), scores + i, end - i);
  }

  // Turns one vector of queries' scores into weights.
  void Weigh(int64_t column, int64_t count) {
    float* scores = scores_ + column;
    const Floats before = hn::Load(kTag, largest_ + column);
    Floats largest = before;
    // From both ends at once, which halves the chain of comparisons.
    for (int64_t low = 0, high = count - 1; low <= high; ++low, --high) {
      largest = hn::Max(largest, hn::Max(hn::Load(kTag, scores + low * kPanel),
                                         hn::Load(kTag, scores + high * kPanel)));
    }
    const Floats shrink = Exp2(hn::Sub(before, largest));
    const Floats total =
        hn::MulAdd(hn::Load(kTag, total_ + column), shrink, Exponentiate(scores, count, largest));
    hn::Store(largest, kTag, largest_ + column);
    hn::Store(total, kTag, total_ + column);
    if (started_ && !hn::AllTrue(kTag, hn::Eq(shrink, All(1)))) ScaleSums(column, shrink);
  }

  void ScaleSums(int64_t column, Floats factor) {
    float* sums = sums_ + column;
    for (int64_t row = 0, rows = tile_.head_size; row < rows; ++row) {
      hn::Store(hn::Mul(hn::Load(kTag, sums + row * kPanel), factor), kTag, sums + row * kPanel);
    }
  }

  const AttentionTile& tile_;
  const int64_t width_;
  const float hidden_score_;
  float* const queries_;  // [head_size, kPanel].
  float* const sums_;     // [head_size, kPanel].
  float* const scores_;   // [kKeyBlock, kPanel].
  float* const largest_;
  float* const total_;
  bool started_ = false;
};

// For one of the tile's queries. It reads no hidden key that has no weight, since 0 times a value
// that is not finite is NaN.
void AttendAlone(AttentionTile tile, int64_t query) {
  tile.queries = 1;
  tile.query.data += query * tile.query.pitch;
  tile.y += query * tile.y_pitch;
  tile.first_query += query;
  if (tile.mask != nullptr) tile.mask += query * tile.keys;
  const auto is_hidden = [&](int64_t key) {
    return key - tile.first_query > tile.ahead || tile.first_query - key > tile.behind ||
           (tile.padding != nullptr && tile.padding[key] != 0) ||
           (tile.padding != nullptr && tile.masks_queries && tile.padding[tile.first_query] != 0) ||
           (tile.mask != nullptr && tile.mask[key] != 0);
  };
  RunningAttention attention(tile);
  for (const bool hidden : {false, true}) {
    if (hidden && !attention.HiddenKeysCount()) break;
    for (int64_t begin = 0, end = 0; begin < tile.keys; begin = ++end) {
      while (end < tile.keys && is_hidden(end) == hidden) ++end;
      attention.AddKeys(begin, end);
    }
  }
  attention.Finish();
}

bool AttendTile(const AttentionTile& tile) {
  RunningAttention attention(tile);
  attention.AddKeys(tile.begin, tile.end);
  if (tile.end - tile.begin < tile.keys && attention.HiddenKeysCount()) {
    attention.AddKeys(0, tile.begin);
    attention.AddKeys(tile.end, tile.keys);
  }
  // The first query that has a token in sight.
  const int64_t seeing = std::max<int64_t>(tile.begin - tile.first_query - tile.ahead, 0);
  const bool hidden_keys_count = tile.behind < kAnyDistance || tile.masks_queries
                                     ? attention.HiddenKeysCount()
                                     : tile.begin < tile.end && attention.HiddenKeysCount(seeing);
  const bool hides = tile.IsBanded() || tile.padding != nullptr || tile.mask != nullptr;
  const std::bitset<kPanel> spoiled = hides ? attention.SpoiledByValues() : std::bitset<kPanel>();
  attention.Finish();
  for (int64_t query = 0; spoiled.any() && query < tile.queries; ++query) {
    if (spoiled[query]) AttendAlone(tile, query);
  }
  return hidden_keys_count;
}

}  // namespace
}  // namespace kiln::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::dense {

HWY_EXPORT(AttendTile);

bool Attend(const AttentionTile& tile) { return KILN_DISPATCH(AttendTile)(tile); }

}  // namespace kiln::dense
#endif
