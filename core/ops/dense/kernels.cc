#include "core/ops/dense/kernels.h"

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/dense/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/dense/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::dense::HWY_NAMESPACE {
namespace {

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

void MultiplyByOnePanel(const PanelProduct& product) {
  Multiply({product.a, product.a_pitch, 1, product.panel, product.sums, product.sums_pitch,
            product.depth, product.add},
           product.rows, product.width);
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

HWY_EXPORT(AreAllFinite);
HWY_EXPORT(AddOneRowProduct);
HWY_EXPORT(MultiplyByOnePanel);
HWY_EXPORT(StepLstmRows);

bool AllFinite(const float* values, int64_t count) {
  return KILN_DISPATCH(AreAllFinite)(values, count);
}

void AddRowProduct(const float* row, int64_t depth, const float* matrix, int64_t pitch, float* sums,
                   int64_t columns) {
  KILN_DISPATCH(AddOneRowProduct)(row, depth, matrix, pitch, sums, columns);
}

void MultiplyByPanel(const PanelProduct& product) { KILN_DISPATCH(MultiplyByOnePanel)(product); }

void StepLstm(const LstmStep& step) { KILN_DISPATCH(StepLstmRows)(step); }

}  // namespace kiln::dense
#endif
