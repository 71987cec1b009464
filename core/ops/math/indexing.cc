// The ops that read or write x at the places that `indices` names: gather and select, and their
// inverses scatter and select_assign.

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "core/ops/array/cast.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/math/numbers.h"
#include "core/ops/simd/as_fp32.h"
#include "core/tensor/convert.h"

namespace kiln::array {
namespace {

struct Indexing {
  bool has_dim;
  int64_t dim;
  bool negative_indices;
  // Whether an index stands for a whole slice of x, and not for one element.
  bool selects;
};

Indexing IndexingOf(const v1::Op& op) {
  const auto read = [&](const auto& message) {
    return Indexing{message.has_dim(), message.dim(), message.negative_indices(),
                    op.has_select() || op.has_select_assign()};
  };
  return op.has_gather() || op.has_select() ? read(AttributesAs<v1::Gather>(op))
                                            : read(AttributesAs<v1::Scatter>(op));
}

int64_t IndexedDim(const v1::Op& op) { return IndexingOf(op).dim; }

// What reading x at `indices` gives.
absl::StatusOr<TensorSpec> IndexedSpec(const v1::Op& op, const NamedSpecs& tensors) {
  const Indexing indexing = IndexingOf(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& indices = tensors.at("indices");
  if (!indexing.has_dim) return Invalid("dim is required");
  ABSL_ASSIGN_OR_RETURN(const int dim, FindAxis("dim", indexing.dim, x));
  if (IsFloat(indices.dtype) || indices.dtype == DType::kBool) {
    return Invalid("indices must be integers, but is ", indices);
  }
  if (indexing.selects) {
    Shape shape = x.shape;
    shape.insert(shape.erase(shape.begin() + dim), indices.shape.begin(), indices.shape.end());
    return TensorSpec{x.dtype, shape};
  }
  bool fits = indices.rank() == x.rank();
  for (int axis = 0; fits && axis < x.rank(); ++axis) {
    fits = axis == dim || x.shape[axis] == kUnknownSize || indices.shape[axis] <= x.shape[axis];
  }
  if (fits) return TensorSpec{x.dtype, indices.shape};
  return Invalid("indices ", FormatShape(indices.shape), " must have the rank of x ",
                 FormatShape(x.shape), ", and may be larger only along axis ", dim);
}

size_t ResolvedBytes(const NamedSpecs& tensors) {
  return TensorSpec{DType::kInt64, tensors.at("indices").shape}.CheckedBytes().value_or(0);
}

// As INT64, each within the axis.
absl::StatusOr<Tensor> ResolveIndices(const Indexing& indexing, const NamedTensors& inputs,
                                      Context& context) {
  const Tensor& given = inputs.at("indices");
  const Shape& shape = inputs.at("x").shape();
  const int dim = AxisAt(indexing.dim, shape.size());
  const bool wraps = indexing.negative_indices && given.dtype() != DType::kUint64;
  Tensor resolved = context.buffers.Allocate({DType::kInt64, given.shape()});
  CastElements(given, resolved, context.threads);
  for (int64_t place = 0; int64_t& index : resolved.mutable_values<int64_t>()) {
    if (wraps && index < 0) index += shape[dim];
    if (index < 0 || index >= shape[dim]) {
      const std::byte* element = &given.bytes()[place * ElementSize(given.dtype())];
      return Invalid("element ", place, " of indices is ",
                     absl::StrFormat("%.0f", LoadElement(given.dtype(), element)), ", but axis ",
                     dim, " of x ", FormatShape(shape), " has size ", shape[dim]);
    }
    ++place;
  }
  return resolved;
}

// Calls `visit(offset in x, offset in what is read or written, count)`, in the order of the latter,
// which is not empty.
template <typename Visit>
void ForEachPlace(const Indexing& indexing, const Shape& x, const Tensor& indices, Visit visit) {
  const int dim = AxisAt(indexing.dim, x.size());
  const std::span<const int64_t> places = indices.values<int64_t>();
  Shape strides = StridesOf(x);
  const int64_t stride = std::exchange(strides[dim], 0);
  if (indexing.selects) {
    const int64_t slabs = Product(std::span(x).first(dim));
    for (int64_t slab = 0, dense = 0; slab < slabs; ++slab) {
      for (const int64_t place : places) {
        visit((slab * x[dim] + place) * stride, std::exchange(dense, dense + stride), stride);
      }
    }
    return;
  }
  const Axes axes = Simplified(AxesOf(indices.shape(), strides, Shape(x.size(), 0)));
  ForEachStretch(axes, 1, /*threads=*/1, [&](const Stretch& run) {
    for (int64_t i = 0; i < run.count; ++i) {
      visit(run.a + i * axes.back().a + places[run.index + i] * stride, run.index + i, 1);
    }
  });
}

Ports ReadPorts(const v1::Op& /*op*/) { return {{"x"}, {"indices"}}; }

absl::StatusOr<Outline> InferRead(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  ABSL_ASSIGN_OR_RETURN(const TensorSpec y, IndexedSpec(op, tensors));
  return Outline{.outputs = {{"y", y}}, .scratch_bytes = ResolvedBytes(tensors)};
}

absl::Status ComputeRead(const v1::Op& op, const NamedTensors& inputs, NamedTensors& outputs,
                         Context& context) {
  const Indexing indexing = IndexingOf(op);
  const Tensor& x = inputs.at("x");
  ABSL_ASSIGN_OR_RETURN(const Tensor indices, ResolveIndices(indexing, inputs, context));
  WithElementBits(x.dtype(), [&]<typename T>(T /*zero*/) {
    const T* from = x.values<T>().data();
    T* to = outputs[0].value.mutable_values<T>().data();
    ForEachPlace(indexing, x.shape(), indices, [&](int64_t place, int64_t dense, int64_t count) {
      std::copy_n(from + place, count, to + dense);
    });
  });
  return absl::OkStatus();
}

Ports WritePorts(const v1::Op& /*op*/) { return {{"x"}, {"indices"}, {"other"}}; }

absl::StatusOr<Outline> InferWrite(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& other = tensors.at("other");
  ABSL_ASSIGN_OR_RETURN(const TensorSpec wanted, IndexedSpec(op, tensors));
  if (other.dtype != wanted.dtype || !std::ranges::equal(other.shape, wanted.shape, SizesMatch)) {
    return Invalid("other must be ", wanted, ", but is ", other);
  }
  Outline outline{.outputs = {{"y", x}}, .in_place = "x", .scratch_bytes = ResolvedBytes(tensors)};
  if (AttributesAs<v1::Scatter>(op).update() == v1::Scatter::ASSIGN) return outline;
  ABSL_RETURN_IF_ERROR(CheckNumbers("x", x));
  const DType working = WorkingType(x.dtype);
  outline.scratch_bytes += WideningBytes(x, working) + WideningBytes(other, working);
  return outline;
}

template <typename T>
T Updated(v1::Scatter::Update update, T old, T given) {
  if (update == v1::Scatter::ADD) return Plus(old, given);
  if (update == v1::Scatter::MUL) return Times(old, given);
  return update == v1::Scatter::MIN ? Least(old, given) : Greatest(old, given);
}

absl::Status ComputeWrite(const v1::Op& op, const NamedTensors& inputs, NamedTensors& outputs,
                          Context& context) {
  const Indexing indexing = IndexingOf(op);
  const v1::Scatter::Update update = AttributesAs<v1::Scatter>(op).update();
  Tensor& y = outputs[0].value;
  ABSL_ASSIGN_OR_RETURN(const Tensor indices, ResolveIndices(indexing, inputs, context));
  CopyBroadcast(inputs.at("x"), y, context.threads);
  const Tensor& other = inputs.at("other");
  if (other.elements() == 0) return absl::OkStatus();
  if (update == v1::Scatter::ASSIGN) {
    WithElementBits(y.dtype(), [&]<typename T>(T /*zero*/) {
      const T* from = other.values<T>().data();
      T* to = y.mutable_values<T>().data();
      ForEachPlace(indexing, y.shape(), indices, [&](int64_t place, int64_t dense, int64_t count) {
        std::copy_n(from + dense, count, to + place);
      });
    });
    return absl::OkStatus();
  }
  Tensor wide = Widened(y, WorkingType(y.dtype()), context);
  WithNumbers(other, context, [&]<typename T>(const T* from) {
    T* to = wide.mutable_values<T>().data();
    ForEachPlace(indexing, y.shape(), indices, [&](int64_t place, int64_t dense, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        to[place + i] = Updated(update, to[place + i], from[dense + i]);
      }
    });
  });
  if (wide.dtype() != y.dtype()) CastElements(wide, y, context.threads);
  return absl::OkStatus();
}

// For `gather` and `scatter`. Along an axis on which `indices` is shorter than x, an element's
// partner depends on where the element lies.
std::optional<int> FollowElements(const OpNode& node, std::string_view port, int axis,
                                  size_t /*output*/) {
  if (axis == node.dim()) return AxisIf(node.op.has_gather() && port == "indices", axis);
  return AxisIf(node.inputs.at("indices")[axis] == node.x()[axis], axis);
}

std::optional<int64_t> GatheredSize(const OpNode& node, size_t /*output*/, int axis) {
  return node.inputs.at("indices")[axis];
}

std::optional<int> FollowSelected(const OpNode& node, std::string_view port, int axis,
                                  size_t /*output*/) {
  if (port == "indices") return node.dim() + axis;
  const int added = std::ssize(node.y()) - std::ssize(node.x());
  return AxisIf(axis != node.dim(), axis < node.dim() ? axis : axis + added);
}

std::optional<int64_t> SelectedSize(const OpNode& node, size_t /*output*/, int axis) {
  const SizeList indices = node.inputs.at("indices");
  const int own = axis - node.dim();
  return own >= 0 && own < std::ssize(indices) ? std::optional(indices[own]) : std::nullopt;
}

std::optional<int> FollowAssigned(const OpNode& node, std::string_view port, int axis,
                                  size_t /*output*/) {
  if (port == "indices") return std::nullopt;
  if (port == "x" || axis < node.dim()) return AxisIf(axis != node.dim(), axis);
  const int own = axis - std::ssize(node.inputs.at("indices")) + 1;
  return AxisIf(own > node.dim(), own);
}

constexpr OpDefinition Reading(decltype(AxisRule::follow) follow, decltype(AxisRule::size) size) {
  return {.ports = ReadPorts,
          .infer = InferRead,
          .prepare = PrepareComputing<ComputeRead>,
          .axes = {.follow = follow, .size = size, .dim = IndexedDim}};
}

constexpr OpDefinition Writing(decltype(AxisRule::follow) follow) {
  return {.ports = WritePorts,
          .infer = InferWrite,
          .prepare = PrepareComputing<ComputeWrite>,
          .axes = {.follow = follow, .size = SizeOfX, .dim = IndexedDim}};
}

const RegisteredOp kGather(v1::Op::kGather, Reading(FollowElements, GatheredSize));
const RegisteredOp kSelect(v1::Op::kSelect, Reading(FollowSelected, SelectedSize));
const RegisteredOp kScatter(v1::Op::kScatter, Writing(FollowElements));
const RegisteredOp kSelectAssign(v1::Op::kSelectAssign, Writing(FollowAssigned));

}  // namespace
}  // namespace kiln::array
