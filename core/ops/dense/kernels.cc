#include "core/ops/dense/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/dense/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::dense::HWY_NAMESPACE {
namespace {

template <Activation::Kind Kind>
HWY_INLINE Floats Activated(Floats x, float slope) {
  if constexpr (Kind == Activation::kRelu) x = hn::Max(All(0), x);
  if constexpr (Kind == Activation::kLeakyRelu) {
    x = hn::IfThenElse(hn::Gt(x, All(0)), x, hn::Mul(x, All(slope)));
  }
  if constexpr (Kind == Activation::kGelu) x = Gelu(x);
  if constexpr (Kind == Activation::kGeluApproximate) x = GeluApproximate(x);
  if constexpr (Kind == Activation::kSilu) x = OverOnePlusExp2(x, hn::Mul(x, All(-kLog2E)));
  if constexpr (Kind == Activation::kTanh) x = Tanh(x);
  if constexpr (Kind == Activation::kSigmoid) x = Sigmoid(x);
  return x;
}

template <Activation::Kind Kind>
void ActivateAs(float slope, const float* from, float* to, int64_t rows, int64_t columns,
                int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row, from += pitch, to += pitch) {
    int64_t i = 0;
    HWY_UNROLL(2)
    for (; i + kLanes <= columns; i += kLanes) {
      hn::StoreU(Activated<Kind>(hn::LoadU(kTag, from + i), slope), kTag, to + i);
    }
    if (const int64_t left = columns - i; left > 0) {
      hn::StoreN(Activated<Kind>(hn::LoadN(kTag, from + i, left), slope), kTag, to + i, left);
    }
  }
}

void ActivateRows(Activation activation, const float* from, float* to, int64_t rows,
                  int64_t columns, int64_t pitch) {
  using enum Activation::Kind;
  static constexpr decltype(&ActivateAs<kRelu>) kLoops[] = {ActivateAs<kIdentity>,
                                                            ActivateAs<kRelu>,
                                                            ActivateAs<kLeakyRelu>,
                                                            ActivateAs<kGelu>,
                                                            ActivateAs<kGeluApproximate>,
                                                            ActivateAs<kSilu>,
                                                            ActivateAs<kTanh>,
                                                            ActivateAs<kSigmoid>};
  if (activation.kind == kIdentity && from == to) return;
  // Narrow rows would each leave part of a vector idle.
  if (columns == pitch) columns *= std::exchange(rows, 1);
  kLoops[activation.kind](activation.slope, from, to, rows, columns, pitch);
}

bool AreAllFinite(const float* values, int64_t count) {
  // Times 0, a finite value is a zero and any other a NaN.
  Floats marks = All(0);
  int64_t i = 0;
  HWY_UNROLL(4)
  for (; i + kLanes <= count; i += kLanes) {
    marks = hn::Or(marks, hn::Mul(hn::LoadU(kTag, values + i), All(0)));
  }
  marks = hn::Or(marks, hn::Mul(hn::LoadN(kTag, values + i, count - i), All(0)));
  return hn::AllFalse(kTag, hn::IsNaN(marks));
}

void AddOneRowProduct(const float* row, int64_t depth, const float* matrix, int64_t pitch,
                      float* sums, int64_t columns) {
  for (int64_t column = 0; column < columns; column += 2 * kLanes) {
    Floats left = hn::LoadU(kTag, sums + column);
    Floats right = hn::LoadU(kTag, sums + column + kLanes);
    for (int64_t k = 0; k < depth; ++k) {
      const float* factors = matrix + k * pitch + column;
      left = hn::MulAdd(All(row[k]), hn::LoadU(kTag, factors), left);
      right = hn::MulAdd(All(row[k]), hn::LoadU(kTag, factors + kLanes), right);
    }
    hn::StoreU(left, kTag, sums + column);
    hn::StoreU(right, kTag, sums + column + kLanes);
  }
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
  }
  ActivateRows(tile.after, tile.y, tile.y, tile.rows, tile.columns, tile.pitch);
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

HWY_EXPORT(ActivateRows);
HWY_EXPORT(AreAllFinite);
HWY_EXPORT(AddOneRowProduct);
HWY_EXPORT(TransposeMatrix);
HWY_EXPORT(QuantizeOneRow);
HWY_EXPORT(DequantizeTile);
HWY_EXPORT(StepLstmRows);

void Activate(Activation activation, const float* from, float* to, int64_t count) {
  KILN_DISPATCH(ActivateRows)(activation, from, to, 1, count, count);
}

void ActivateTile(Activation activation, float* tile, int64_t rows, int64_t columns,
                  int64_t pitch) {
  KILN_DISPATCH(ActivateRows)(activation, tile, tile, rows, columns, pitch);
}

bool AllFinite(const float* values, int64_t count) {
  return KILN_DISPATCH(AreAllFinite)(values, count);
}

void AddRowProduct(const float* row, int64_t depth, const float* matrix, int64_t pitch, float* sums,
                   int64_t columns) {
  KILN_DISPATCH(AddOneRowProduct)(row, depth, matrix, pitch, sums, columns);
}

void Transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch, float factor) {
  KILN_DISPATCH(TransposeMatrix)(from, from_pitch, rows, columns, to, to_pitch, factor);
}

RowScale QuantizeRow(const float* x, uint8_t* bytes, int64_t count) {
  return KILN_DISPATCH(QuantizeOneRow)(x, bytes, count);
}

void Dequantize(const IntegerProducts& products) { KILN_DISPATCH(DequantizeTile)(products); }

void StepLstm(const LstmStep& step) { KILN_DISPATCH(StepLstmRows)(step); }

}  // namespace kiln::dense
#endif
