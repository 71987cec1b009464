#include "core/ops/dense/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/dense/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/dense/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::dense::HWY_NAMESPACE {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

// These two take a whole vector if so many are `left`.
HWY_INLINE Floats LoadUpTo(const float* from, int64_t left) {
  return HWY_LIKELY(left >= kLanes) ? hn::LoadU(kTag, from) : hn::LoadN(kTag, from, left);
}

HWY_INLINE void StoreUpTo(Floats values, float* to, int64_t left) {
  if (HWY_LIKELY(left >= kLanes)) return hn::StoreU(values, kTag, to);
  hn::StoreN(values, kTag, to, left);
}

template <Activation::Kind Kind>
void ActivateAs(float slope, const float* from, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats x = LoadUpTo(from + i, count - i);
    if constexpr (Kind == Activation::kRelu) x = hn::Max(All(0), x);
    if constexpr (Kind == Activation::kLeakyRelu) {
      x = hn::IfThenElse(hn::Lt(x, All(0)), hn::Mul(x, All(slope)), x);
    }
    if constexpr (Kind == Activation::kGelu) x = Gelu(x);
    if constexpr (Kind == Activation::kGeluApproximate) x = GeluApproximate(x);
    if constexpr (Kind == Activation::kSilu) x = OverOnePlusExp2(x, hn::Mul(x, All(-kLog2E)));
    if constexpr (Kind == Activation::kTanh) x = Tanh(x);
    if constexpr (Kind == Activation::kSigmoid) x = Sigmoid(x);
    StoreUpTo(x, to + i, count - i);
  }
}

void ActivateRun(Activation activation, const float* from, float* to, int64_t count) {
  using enum Activation::Kind;
  static constexpr decltype(&ActivateAs<kRelu>) kLoops[] = {ActivateAs<kIdentity>,
                                                            ActivateAs<kRelu>,
                                                            ActivateAs<kLeakyRelu>,
                                                            ActivateAs<kGelu>,
                                                            ActivateAs<kGeluApproximate>,
                                                            ActivateAs<kSilu>,
                                                            ActivateAs<kTanh>,
                                                            ActivateAs<kSigmoid>};
  kLoops[activation.kind](activation.slope, from, to, count);
}

void TransposeMatrix(const float* from, int64_t from_pitch, int64_t rows, int64_t columns,
                     float* to, int64_t to_pitch, float factor) {
  int64_t whole_rows = 0;
  int64_t whole_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  const auto scale = hn::Set(four, factor);
  whole_rows = rows / 4 * 4;
  whole_columns = columns / 4 * 4;
  for (int64_t row = 0; row < whole_rows; row += 4) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      const float* in = from + row * from_pitch + column;
      const auto a = hn::Mul(scale, hn::LoadU(four, in));
      const auto b = hn::Mul(scale, hn::LoadU(four, in + from_pitch));
      const auto c = hn::Mul(scale, hn::LoadU(four, in + 2 * from_pitch));
      const auto d = hn::Mul(scale, hn::LoadU(four, in + 3 * from_pitch));
      const auto ac_low = hn::InterleaveLower(four, a, c);
      const auto ac_high = hn::InterleaveUpper(four, a, c);
      const auto bd_low = hn::InterleaveLower(four, b, d);
      const auto bd_high = hn::InterleaveUpper(four, b, d);
      float* out = to + column * to_pitch + row;
      hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, out);
      hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, out + to_pitch);
      hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, out + 2 * to_pitch);
      hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, out + 3 * to_pitch);
    }
  }
#endif
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[column * to_pitch + row] = from[row * from_pitch + column] * factor;
    }
  }
}

RowScale QuantizeOneRow(const float* x, uint8_t* bytes, int64_t count) {
  Floats least = All(0);
  Floats most = All(0);
  Floats nan_unless_finite = All(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = LoadUpTo(x + i, count - i);
    least = hn::Min(least, values);
    most = hn::Max(most, values);
    nan_unless_finite = hn::MulAdd(values, All(0), nan_unless_finite);
  }
  if (!hn::AllFalse(kTag, hn::IsNaN(nan_unless_finite))) {
    std::fill_n(bytes, count, 0);
    return {.scale = std::numeric_limits<float>::quiet_NaN(), .zero = 0};
  }
  const float lowest = hn::ReduceMin(kTag, least);
  const float scale =
      std::max(hn::ReduceMax(kTag, most) / 255 - lowest / 255, std::numeric_limits<float>::min());
  const float zero = std::nearbyint(-lowest / scale);
  const hn::Rebind<uint8_t, Tag> narrow;
  const Floats inverse = All(1 / scale);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto rounded = hn::DemoteTo(
        narrow, hn::NearestInt(hn::MulAdd(LoadUpTo(x + i, count - i), inverse, All(zero))));
    if (HWY_LIKELY(count - i >= kLanes)) {
      hn::StoreU(rounded, narrow, bytes + i);
    } else {
      hn::StoreN(rounded, narrow, bytes + i, count - i);
    }
  }
  return {.scale = scale, .zero = zero};
}

void DequantizeTile(const IntegerProducts& given) {
  // A copy, which the stores cannot be taken to change.
  const IntegerProducts tile = given;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Floats scale = All(tile.row_scales[row].scale);
    const Floats zero = All(tile.row_scales[row].zero);
    const int32_t* sums = tile.sums + row * tile.columns;
    float* y = tile.y + row * tile.pitch;
    for (int64_t i = 0; i < tile.columns; i += kLanes) {
      Floats value = hn::ConvertTo(kTag, hn::LoadU(hn::RebindToSigned<Tag>(), sums + i));
      value = hn::NegMulAdd(zero, hn::LoadU(kTag, tile.totals + i), value);
      value = hn::MulAdd(hn::Mul(value, hn::LoadU(kTag, tile.scales + i)), scale,
                         hn::LoadU(kTag, tile.bias + i));
      if (tile.residual != nullptr) {
        value = hn::Add(value, LoadUpTo(tile.residual + row * tile.pitch + i, tile.columns - i));
      }
      StoreUpTo(value, y + i, tile.columns - i);
    }
    if (tile.after.kind != Activation::kIdentity) ActivateRun(tile.after, y, y, tile.columns);
  }
}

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
      hn::Store(All(0), kTag, queries_ + row * kPanel + width_ - kLanes);
    }
    TransposeMatrix(tile.query, tile.pitch, tile.queries, tile.head_size, queries_, kPanel,
                    kLog2E / std::sqrt(static_cast<float>(tile.head_size)));
    // The quiet softmax has one more key, whose score and value are 0.
    std::fill_n(largest_, kPanel, tile.quiet ? 0 : -kLargest);
    std::fill_n(total_, kPanel, tile.quiet ? 1 : 0);
  }

  void AddKeys(int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kKeyBlock) {
      const int64_t count = std::min(kKeyBlock, end - first);
      Multiply({tile_.key + first * tile_.pitch, tile_.pitch, 1, queries_, scores_, kPanel,
                tile_.head_size, false},
               count, width_);
      Hide(first, count);
      for (int64_t column = 0; column < width_; column += kLanes) Weigh(column, count);
      Multiply({tile_.value + first * tile_.pitch, 1, tile_.pitch, scores_, sums_, kPanel, count,
                started_},
               tile_.head_size, width_);
      started_ = true;
    }
  }

  // Whether a hidden key would have any weight, as it does for a query that sees no other.
  bool HiddenKeysCount() const {
    return !started_ || *std::min_element(largest_, largest_ + tile_.queries) - hidden_score_ < 127;
  }

  // There must have been a key.
  void Finish() {
    for (int64_t column = 0; column < width_; column += kLanes) {
      ScaleSums(column, hn::Div(All(1), hn::Load(kTag, total_ + column)));
    }
    TransposeMatrix(sums_, kPanel, tile_.head_size, tile_.queries, tile_.y, tile_.y_pitch, 1);
  }

 private:
  void Hide(int64_t first, int64_t count) {
    if (tile_.padding == nullptr && !tile_.causal && tile_.mask == nullptr) return;
    for (int64_t key = first; key < first + count; ++key) {
      float* scores = scores_ + (key - first) * kPanel;
      int64_t blind = tile_.causal ? std::min(key - tile_.first_query, width_) : 0;
      if (tile_.padding != nullptr && tile_.padding[key] != 0) blind = width_;
      for (int64_t i = 0; i < blind; i += kLanes) {
        StoreUpTo(All(hidden_score_), scores + i, blind - i);
      }
      if (tile_.mask == nullptr) continue;
      for (int64_t query = 0; query < tile_.queries; ++query) {
        if (tile_.mask[query * tile_.keys + key] != 0) scores[query] = hidden_score_;
      }
    }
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
    Floats total = hn::Mul(hn::Load(kTag, total_ + column), shrink);
    for (int64_t key = 0; key < count; ++key) {
      const Floats weight = Exp2(hn::Sub(hn::Load(kTag, scores + key * kPanel), largest));
      hn::Store(weight, kTag, scores + key * kPanel);
      total = hn::Add(total, weight);
    }
    hn::Store(largest, kTag, largest_ + column);
    hn::Store(total, kTag, total_ + column);
    if (started_) ScaleSums(column, shrink);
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

void AttendTile(const AttentionTile& tile) {
  RunningAttention attention(tile);
  attention.AddKeys(tile.begin, tile.end);
  if (tile.end - tile.begin < tile.keys && attention.HiddenKeysCount()) {
    attention.AddKeys(0, tile.begin);
    attention.AddKeys(tile.end, tile.keys);
  }
  attention.Finish();
}

void StepLstmRows(const LstmStep& step) {
  const int64_t panels = DivideUp(step.units, kVector);
  const int64_t pitch = panels * kVector;
  for (int64_t turn = 0; turn < panels; ++turn) {
    const int64_t panel = step.last_panel_first ? panels - 1 - turn : turn;
    float* gates = step.gates + panel * kPanel;
    Multiply({step.hidden, pitch, 1, step.weights + panel * step.units * kPanel, gates,
              step.gates_pitch, step.units, true},
             step.rows, kPanel);
    for (int64_t row = 0; row < step.rows; ++row) {
      for (int64_t unit = 0; unit < kVector; unit += kLanes) {
        const float* gate = gates + row * step.gates_pitch + unit;
        const int64_t at = row * pitch + panel * kVector + unit;
        const Floats input = Sigmoid(hn::Load(kTag, gate));
        const Floats forget = Sigmoid(hn::Load(kTag, gate + kVector));
        const Floats output = Sigmoid(hn::Load(kTag, gate + 2 * kVector));
        const Floats candidate = Tanh(hn::Load(kTag, gate + 3 * kVector));
        const Floats cell =
            hn::MulAdd(forget, hn::Load(kTag, step.cell + at), hn::Mul(input, candidate));
        hn::Store(cell, kTag, step.cell + at);
        hn::Store(hn::Mul(output, Tanh(cell)), kTag, step.next_hidden + at);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::dense {

HWY_EXPORT(ActivateRun);
HWY_EXPORT(TransposeMatrix);
HWY_EXPORT(QuantizeOneRow);
HWY_EXPORT(DequantizeTile);
HWY_EXPORT(AttendTile);
HWY_EXPORT(StepLstmRows);

void Activate(Activation activation, const float* from, float* to, int64_t count) {
  KILN_DISPATCH(ActivateRun)(activation, from, to, count);
}

void Transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch, float factor) {
  KILN_DISPATCH(TransposeMatrix)(from, from_pitch, rows, columns, to, to_pitch, factor);
}

RowScale QuantizeRow(const float* x, uint8_t* bytes, int64_t count) {
  return KILN_DISPATCH(QuantizeOneRow)(x, bytes, count);
}

void Dequantize(const IntegerProducts& products) { KILN_DISPATCH(DequantizeTile)(products); }

void Attend(const AttentionTile& tile) { KILN_DISPATCH(AttendTile)(tile); }

void StepLstm(const LstmStep& step) { KILN_DISPATCH(StepLstmRows)(step); }

}  // namespace kiln::dense
#endif
