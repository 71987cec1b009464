// A linear layer's weight, packed for one way of multiplying. One layout serves any number of rows.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/ops/interval.h"
#include "core/ops/linear/plain_matrix.h"
#include "core/ops/op.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln::dense {

// y = after(x * weight + bias + residual).
struct LinearOperands {
  int64_t rows;
  // As PackedMatrix::Stage() wrote them.
  const std::byte* x;
  const float* scales;
  const float* bias;      // Padded.
  const float* residual;  // Null, or laid out like `y`, which it may be.
  float* y;
};

// Immutable.
class PackedMatrix {
 public:
  // The form in which the kernels read a row of x. If it is FP32, x need not be staged.
  struct RowForm {
    DType dtype;
    int64_t bytes;
    int64_t scales = 0;
  };

  explicit PackedMatrix(const PlainMatrix& weight)
      : inputs_(weight.inputs()), outputs_(weight.outputs()) {}
  virtual ~PackedMatrix() = default;

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }

  virtual RowForm row_form() const = 0;
  // Gives a row of x that form. `spare` has room for a row, and may be `row`.
  virtual void Stage(const float* row, float* spare, std::byte* staged, float* scales) const = 0;

  // The result does not depend on the number of threads.
  virtual absl::Status Multiply(const LinearOperands& operands, Context& context) const = 0;

 protected:
  // In multiply-adds. Reading the weights costs as much as multiplying by several rows.
  double Work(int64_t rows) const { return (rows + 8.0) * inputs_ * outputs_; }

 private:
  const int64_t inputs_;
  const int64_t outputs_;
};

// A layer, as far as it is known before its weight is read. The sizes may be unknown.
struct LinearForm {
  int64_t inputs;
  int64_t outputs;
  DType stored;
  // One that this CPU runs.
  DType precision;
};

struct MatrixMethod {
  // Adds what the matrix holds, and what each thread of Multiply() uses.
  void (*reserve)(const LinearForm& form, int64_t rows, Outline& outline);
  absl::StatusOr<std::unique_ptr<const PackedMatrix>> (*pack)(const LinearForm& form,
                                                              const PlainMatrix& weight,
                                                              const v1::Fusion& fusion,
                                                              Context& context);
};

// oneDNN's matmul, in any precision. INT8 needs VNNI.
extern const MatrixMethod kDnnlStrips;
// Kiln's own kernels, for FP32 and for INT8. They need AVX2.
extern const MatrixMethod kFloatPanels;
extern const MatrixMethod kIntegerPanels;

// Cuts y into pieces for the threads: groups of rows, each of which meets every strip of columns in
// turn. A group should stay in the L2 cache meanwhile, and be large, since each one reads all the
// weights from further away.
class StripGrid {
 public:
  StripGrid(int64_t rows, int64_t group, int64_t outputs, int64_t width)
      : rows_(rows),
        group_(group),
        groups_(std::max<int64_t>((rows + group / 2) / group, 1)),
        outputs_(outputs),
        width_(width),
        strips_(DivideUp(outputs, width)) {}

  int64_t pieces() const { return groups_ * strips_; }
  // The last group takes in a small remainder.
  Interval Rows(int64_t piece) const {
    const int64_t group = piece / strips_;
    return {group * group_, group + 1 == groups_ ? rows_ : (group + 1) * group_};
  }
  Interval Columns(int64_t piece) const { return Piece(piece % strips_, width_, outputs_); }

 private:
  int64_t rows_;
  int64_t group_;
  int64_t groups_;
  int64_t outputs_;
  int64_t width_;
  int64_t strips_;
};

}  // namespace kiln::dense
