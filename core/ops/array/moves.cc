// The ops that move elements: cat, slice, transpose and permute.

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/size_expression.h"

namespace kiln::array {
namespace {

constexpr std::array<std::string_view, 16> kPieces = {"x",   "x1",  "x2",  "x3", "x4",  "x5",
                                                      "x6",  "x7",  "x8",  "x9", "x10", "x11",
                                                      "x12", "x13", "x14", "x15"};

Ports CatPorts(const v1::Op& /*op*/) {
  Ports ports;
  for (const std::string_view name : kPieces) ports.push_back({name, /*optional=*/name != "x"});
  return ports;
}

absl::StatusOr<Outline> InferCat(const v1::Op& op, const NamedSpecs& tensors,
                                 const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  if (!op.cat().has_dim()) return Invalid("dim is required");
  ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("dim", op.cat().dim(), x));
  TensorSpec y = x;
  for (const std::string_view name : std::span(kPieces).subspan(1, tensors.size() - 1)) {
    const TensorSpec* piece = tensors.Find(name);
    if (piece == nullptr) return Invalid(name, " is missing, though a later input is given");
    bool fits = piece->dtype == x.dtype && piece->rank() == x.rank();
    for (int i = 0; fits && i < x.rank(); ++i) {
      int64_t& size = y.shape[i];
      const int64_t added = piece->shape[i];
      if (i == axis) {
        size = size == kUnknownSize || added == kUnknownSize ? kUnknownSize : size + added;
      } else {
        fits = SizesMatch(size, added);
        size = std::max(size, added);
      }
    }
    if (!fits) {
      return Invalid(name, " is ", *piece, " and x is ", x,
                     ", but the inputs may differ only in axis ", axis);
    }
  }
  return Outline{.outputs = {{"y", y}}};
}

void FillCat(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const int axis = AxisAt(op.cat().dim(), y.shape().size());
  const Shape strides = StridesOf(y.shape());
  std::byte* target = y.mutable_bytes().data();
  for (const std::string_view name : std::span(kPieces).first(inputs.size())) {
    const Tensor& piece = inputs.at(name);
    if (piece.elements() == 0) continue;
    Copy(AxesOf(piece.shape(), StridesOf(piece.shape()), strides), y.dtype(), piece.bytes().data(),
         target, context.threads);
    target += piece.shape()[axis] * strides[axis] * ElementSize(y.dtype());
  }
}

bool IsStrict(const v1::Slice& slice) { return slice.has_start_at() || slice.has_end_at(); }

int64_t SliceStep(const v1::Slice& slice) { return slice.has_step() ? slice.step() : 1; }

std::string IndexExpression(const v1::Slice& slice, int64_t index) {
  return index < 0 ? absl::StrCat("x[", slice.dim(), "] + ", index) : absl::StrCat(index);
}

// The start and the end of a strict slice, as size expressions.
std::pair<std::string, std::string> EndExpressions(const v1::Slice& slice) {
  return {slice.has_start_at() ? slice.start_at() : IndexExpression(slice, slice.start()),
          slice.has_end_at() ? slice.end_at()
          : slice.has_end()  ? IndexExpression(slice, slice.end())
                             : absl::StrCat("x[", slice.dim(), "]")};
}

// What a slice takes of `axis`. The count is kUnknownSize if it depends on such a size.
struct Taken {
  int64_t start = 0;
  int64_t count = kUnknownSize;
};

absl::StatusOr<Taken> FindTaken(const v1::Slice& slice, const NamedSpecs& tensors, int axis) {
  const Shape& shape = tensors.at("x").shape;
  const int64_t size = shape[axis];
  const auto from = [&](int64_t start, int64_t end) {
    return Taken{start, end > start ? (end - start - 1) / SliceStep(slice) + 1 : 0};
  };
  if (!IsStrict(slice)) {
    if (size == kUnknownSize) return Taken{};
    const auto place = [&](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
    };
    return from(place(slice.start()), slice.has_end() ? place(slice.end()) : size);
  }
  if ((slice.has_start() && slice.has_start_at()) || (slice.has_end() && slice.has_end_at())) {
    return Invalid("start_at stands instead of start, and end_at instead of end");
  }
  const auto [first, last] = EndExpressions(slice);
  ABSL_ASSIGN_OR_RETURN(const int64_t start, EvaluateSize("its start", first, tensors));
  ABSL_ASSIGN_OR_RETURN(const int64_t end, EvaluateSize("its end", last, tensors));
  if (start == kUnknownSize || end == kUnknownSize) return Taken{};
  if (start <= end && (size == kUnknownSize || end <= size)) return from(start, end);
  return Invalid("the range from ", start, " to ", end, " is not within axis ", axis, " of x ",
                 FormatShape(shape));
}

absl::StatusOr<Outline> InferSlice(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& /*limits*/) {
  const v1::Slice& slice = op.slice();
  const TensorSpec& x = tensors.at("x");
  if (!slice.has_dim()) return Invalid("dim is required");
  ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("dim", slice.dim(), x));
  if (SliceStep(slice) < 1) return Invalid("step is ", slice.step(), ", but must be at least 1");
  ABSL_ASSIGN_OR_RETURN(const Taken taken, FindTaken(slice, tensors, axis));
  TensorSpec y = x;
  y.shape[axis] = taken.count;
  return Outline{.outputs = {{"y", y}}, .in_place = x == y ? "x" : ""};
}

void FillSlice(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor& x = inputs.at("x");
  const int axis = AxisAt(op.slice().dim(), x.shape().size());
  const Taken taken = *FindTaken(op.slice(), SpecsOf(inputs), axis);
  Shape strides = StridesOf(x.shape());
  const std::byte* first = &x.bytes()[taken.start * strides[axis] * ElementSize(x.dtype())];
  // A longer step takes no more, and its stride could overflow.
  strides[axis] *= std::min(SliceStep(op.slice()), x.shape()[axis]);
  Copy(AxesOf(y.shape(), strides, StridesOf(y.shape())), y.dtype(), first, y.mutable_bytes().data(),
       context.threads);
}

// These two give, for each axis of y, the axis of x that it is.
absl::StatusOr<Shape> TransposedOrder(const v1::Op& op, const TensorSpec& x) {
  const auto& dims = op.transpose().dims();
  if (!dims.empty() && dims.size() != 2) {
    return Invalid("dims is ", FormatShape(dims), ", but must name two axes");
  }
  ABSL_ASSIGN_OR_RETURN(const int a, FindAxis("one of dims", dims.empty() ? -2 : dims[0], x));
  ABSL_ASSIGN_OR_RETURN(const int b, FindAxis("one of dims", dims.empty() ? -1 : dims[1], x));
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return order;
}

absl::StatusOr<Shape> PermutedOrder(const v1::Op& op, const TensorSpec& x) {
  const auto& axes = op.permute().axes();
  if (axes.size() == x.rank()) {
    Shape order;
    for (const int64_t dim : axes) {
      ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("one of axes", dim, x));
      order.push_back(axis);
    }
    Shape identity(x.rank());
    std::iota(identity.begin(), identity.end(), 0);
    if (std::ranges::is_permutation(order, identity)) return order;
  }
  return Invalid("axes is ", FormatShape(axes), ", but must name each axis of x ",
                 FormatShape(x.shape), " once");
}

template <auto kOrder>
absl::StatusOr<Outline> InferPermute(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_ASSIGN_OR_RETURN(const Shape order, kOrder(op, x));
  TensorSpec y{x.dtype, {}};
  Shape long_axes;
  for (const int64_t axis : order) {
    y.shape.push_back(x.shape[axis]);
    if (x.shape[axis] != 1) long_axes.push_back(axis);
  }
  // If only axes of size 1 move, no element does.
  if (!std::ranges::is_sorted(long_axes)) return Outline{.outputs = {{"y", y}}};
  return Outline{.outputs = {{"y", y}}, .in_place = "x", .view = View::kAlways};
}

template <auto kOrder>
void FillPermute(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor& x = inputs.at("x");
  const Shape strides = StridesOf(x.shape());
  Shape from = *kOrder(op, x.spec());
  for (int64_t& axis : from) axis = strides[axis];
  Copy(AxesOf(y.shape(), from, StridesOf(y.shape())), y.dtype(), x.bytes().data(),
       y.mutable_bytes().data(), context.threads);
}

std::optional<int> FollowPermuted(const OpNode& node, std::string_view /*port*/, int axis,
                                  size_t /*output*/) {
  const Shape order = node.axes.permutation(node.op, node.x().size());
  return std::ranges::find(order, axis) - order.begin();
}

template <auto kOrder>
constexpr OpDefinition Permutation() {
  constexpr auto kPermutation = [](const v1::Op& op, int rank) {
    return *kOrder(op, {DType::kFp32, Shape(rank)});
  };
  return {.ports = OnlyX,
          .infer = InferPermute<kOrder>,
          .prepare = Prepare<FillPermute<kOrder>>,
          .axes = {.follow = FollowPermuted, .permutation = kPermutation}};
}

int64_t CatDim(const v1::Op& op) { return op.cat().dim(); }
int64_t SliceDim(const v1::Op& op) { return op.slice().dim(); }

bool SliceTakesFirst(const v1::Op& op) {
  return !IsStrict(op.slice()) && op.slice().start() == 0 && op.slice().end() == 1;
}

// Other slices stop growing with their input.
bool SliceGrows(const v1::Op& op) {
  const v1::Slice& slice = op.slice();
  return !IsStrict(slice) && slice.start() >= 0 && (!slice.has_end() || slice.end() < 0);
}

std::string SlicedSize(const OpNode& node, int axis) {
  const v1::Slice& slice = node.op.slice();
  if (axis != node.dim()) return "";
  if (!IsStrict(slice) && (slice.start() != 0 || slice.has_end())) return "";
  const auto [start, end] = EndExpressions(slice);
  return CountExpression(start, end, SliceStep(slice));
}

Spread SliceSpread(const OpNode& node, int /*axis*/) {
  return SizeLiteral(EndExpressions(node.op.slice()).first) ? Spread::kPrefix : Spread::kOther;
}

const RegisteredOp kCat(v1::Op::kCat,
                        {.ports = CatPorts,
                         .infer = InferCat,
                         .prepare = Prepare<FillCat>,
                         .axes = {.follow = FollowAllButDim, .dim = CatDim, .joins = true},
                         .rewrites = {.channels_last = ChannelsLast::kByDim,
                                      .per_token = PerToken::kCheap}});
const RegisteredOp kSlice(v1::Op::kSlice, {.ports = XAndSizePorts,
                                           .infer = InferSlice,
                                           .prepare = Prepare<FillSlice>,
                                           .axes = {.follow = FollowAllButDim,
                                                    .size_expression = SlicedSize,
                                                    .spread = SliceSpread,
                                                    .dim = SliceDim,
                                                    .takes_first = SliceTakesFirst,
                                                    .grows_in_steps = SliceGrows},
                                           .rewrites = {.idle_if_alike = true,
                                                        .channels_last = ChannelsLast::kByDim,
                                                        .per_token = PerToken::kCheap}});
const RegisteredOp kPermute(v1::Op::kPermute, Permutation<PermutedOrder>());
const RegisteredOp kTranspose(v1::Op::kTranspose, Permutation<TransposedOrder>());

}  // namespace
}  // namespace kiln::array
