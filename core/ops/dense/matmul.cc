// y [..., M, N] = x [..., M, K] * other [..., K, N]. It is Kiln's own loop, since a request chooses
// all three sizes and oneDNN would compile for each. A constant matrix is better a `linear`, as the
// passes make it.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/math/numbers.h"
#include "core/ops/parallel.h"

namespace kiln::dense {
namespace {

// A piece of work is this many rows of y, a panel wide, and takes this much of the depth at a time.
constexpr int64_t kMatmulRows = 192;
constexpr int64_t kMatmulDepth = 256;

Shape LeadingAxes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Ports MatmulPorts(const v1::Op& /*op*/) { return {{"x"}, {"other"}}; }

absl::StatusOr<Outline> InferMatmul(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& other = tensors.at("other");
  ABSL_RETURN_IF_ERROR(array::CheckNumbers("x", x));
  ABSL_RETURN_IF_ERROR(array::CheckNumbers("other", other));
  if (array::ResultTypeOf(x.dtype) != array::ResultTypeOf(other.dtype)) {
    return Invalid("x is ", x.dtype, " and other is ", other.dtype,
                   ", but they must be one type of float, or both integers");
  }
  std::optional<Shape> shape;
  if (x.rank() >= 2 && other.rank() >= 2 && SizesMatch(x.shape.back(), other.shape.end()[-2])) {
    shape = array::Broadcast(LeadingAxes(x.shape), LeadingAxes(other.shape));
  }
  if (!shape) {
    return Invalid(
        "x and other must be [..., M, K] and [..., K, N], whose leading axes broadcast, ",
        "but are ", FormatShape(x.shape), " and ", FormatShape(other.shape));
  }
  shape->insert(shape->end(), {x.shape.end()[-2], other.shape.back()});
  const TensorSpec y = {array::ResultTypeOf(x.dtype), *shape};
  const DType working = array::WorkingType(y.dtype);
  return Outline{.outputs = {{"y", y}},
                 .scratch_bytes_per_thread = (kMatmulRows + kMatmulDepth) * kPanel * sizeof(float),
                 .scratch_bytes = WideningBytes(x, working) + WideningBytes(other, working) +
                                  WideningBytes(y, working)};
}

// y [rows, columns] = a [rows, depth] * b [depth, columns]. The rows of b and of y are `pitch`
// apart.
template <typename T>
struct MatmulPiece {
  const T* a;
  const T* b;
  T* y;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t pitch;
};

void MultiplyPiece(const MatmulPiece<float>& piece, float* scratch, PieceQueue& queue) {
  float* panel = scratch;
  const int64_t width = RoundUp(piece.columns, kVector);
  // Whole vectors go straight to y.
  const bool direct = width == piece.columns;
  float* sums = direct ? piece.y : scratch + kMatmulDepth * kPanel;
  const int64_t pitch = direct ? piece.pitch : kPanel;
  for (int64_t first = 0; first == 0 || (first < piece.depth && queue.Proceed());
       first += kMatmulDepth) {
    const int64_t depth = std::min(kMatmulDepth, piece.depth - first);
    for (int64_t k = 0; k < depth; ++k) {
      float* row = panel + k * kPanel;
      std::fill(std::copy_n(piece.b + (first + k) * piece.pitch, piece.columns, row), row + width,
                0.0F);
    }
    MultiplyByPanel(
        {piece.a + first, piece.depth, piece.rows, depth, panel, width, sums, pitch, first > 0});
  }
  for (int64_t row = 0; !direct && row < piece.rows; ++row) {
    std::copy_n(sums + row * kPanel, piece.columns, piece.y + row * piece.pitch);
  }
}

void MultiplyPiece(const MatmulPiece<int64_t>& piece, float* /*scratch*/, PieceQueue& queue) {
  for (int64_t row = 0; row < piece.rows; ++row) {
    int64_t* sums = piece.y + row * piece.pitch;
    std::fill_n(sums, piece.columns, 0);
    for (int64_t k = 0; k < piece.depth; ++k) {
      if (k % kMatmulDepth == kMatmulDepth - 1 && !queue.Proceed()) return;
      const int64_t factor = piece.a[row * piece.depth + k];
      for (int64_t i = 0; i < piece.columns; ++i) {
        sums[i] = array::Plus(sums[i], array::Times(factor, piece.b[k * piece.pitch + i]));
      }
    }
  }
}

template <typename T>
absl::Status MultiplyAll(const Tensor& a, const Tensor& b, const Shape& shape, T* y,
                         Context& context) {
  const int64_t rows = shape.end()[-2];
  const int64_t columns = shape.back();
  const int64_t depth = a.shape().back();
  const array::Axes axes =
      array::BroadcastAxes(LeadingAxes(a.shape()), LeadingAxes(b.shape()), LeadingAxes(shape));
  const int64_t panels = DivideUp(columns, kPanel);
  const int64_t per_matrix = DivideUp(rows, kMatmulRows) * panels;
  const int64_t matrices = array::Product(LeadingAxes(shape));
  const double work = static_cast<double>(matrices * rows * columns) * (depth + kWorkPerElement);
  return SharePieces(matrices * per_matrix, work, context, [&](PieceQueue& queue) {
    Tensor scratch = context.buffers.Allocate({DType::kFp32, {kMatmulRows + kMatmulDepth, kPanel}});
    while (const std::optional<int64_t> piece = queue.Next()) {
      const int64_t matrix = *piece / per_matrix;
      int64_t of_a = 0;
      int64_t of_b = 0;
      for (int64_t axis = std::ssize(axes), rest = matrix; axis-- > 0; rest /= axes[axis].size) {
        of_a += rest % axes[axis].size * axes[axis].a;
        of_b += rest % axes[axis].size * axes[axis].b;
      }
      const Interval down = Piece(*piece % per_matrix / panels, kMatmulRows, rows);
      const Interval across = Piece(*piece % panels, kPanel, columns);
      MultiplyPiece(
          MatmulPiece<T>{.a = a.values<T>().data() + (of_a * rows + down.begin) * depth,
                         .b = b.values<T>().data() + of_b * depth * columns + across.begin,
                         .y = y + (matrix * rows + down.begin) * columns + across.begin,
                         .rows = down.size(),
                         .depth = depth,
                         .columns = across.size(),
                         .pitch = columns},
          MutableFloats(scratch), queue);
    }
  });
}

absl::Status ComputeMatmul(const v1::Op& /*op*/, const NamedTensors& inputs, NamedTensors& outputs,
                           Context& context) {
  Tensor& y = outputs[0].value;
  if (inputs.at("x").elements() == 0) {
    std::ranges::fill(y.mutable_bytes(), std::byte{0});
    return absl::OkStatus();
  }
  const Tensor a = Widened(inputs.at("x"), array::WorkingType(y.dtype()), context);
  const Tensor b = Widened(inputs.at("other"), array::WorkingType(y.dtype()), context);
  if (!IsFloat(y.dtype())) {
    return MultiplyAll(a, b, y.shape(), y.mutable_values<int64_t>().data(), context);
  }
  absl::Status status;
  WriteFloats(y, context, [&](float* out) { status = MultiplyAll(a, b, y.shape(), out, context); });
  return status;
}

// The size of the input at `port` along the axis that lines up with `axis` of y.
int64_t AlignedSize(const OpNode& node, std::string_view port, int axis) {
  const SizeList sizes = node.inputs.at(port);
  const int64_t own = axis + std::ssize(sizes) - std::ssize(node.y());
  return own < 0 ? 1 : sizes[own];
}

std::optional<int64_t> MatmulSize(const OpNode& node, size_t /*output*/, int axis) {
  const int64_t left = AlignedSize(node, "x", axis);
  const int64_t right = AlignedSize(node, "other", axis);
  if (axis >= std::ssize(node.y()) - 2) return axis == std::ssize(node.y()) - 2 ? left : right;
  if (left == 1) return right;
  return right == 1 || right == left ? left : kUnknownSize;
}

std::optional<int> FollowMatmul(const OpNode& node, std::string_view port, int axis,
                                size_t /*output*/) {
  const SizeList sizes = node.inputs.at(port);
  const int from_end = std::ssize(sizes) - axis;
  const int target = std::ssize(node.y()) - from_end;
  return AxisIf(from_end != (port == "x" ? 1 : 2) && sizes[axis] == node.y()[target], target);
}

const RegisteredOp kMatmul(v1::Op::kMatmul, {.ports = MatmulPorts,
                                             .infer = InferMatmul,
                                             .prepare = array::PrepareComputing<ComputeMatmul>,
                                             .axes = {.follow = FollowMatmul, .size = MatmulSize}});

}  // namespace
}  // namespace kiln::dense
