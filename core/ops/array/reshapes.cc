// The ops that change only a shape: squeeze, unsqueeze, flatten and reshape. In place they do
// nothing.

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/size_expression.h"

namespace kiln::array {
namespace {

Outline Reshaped(const TensorSpec& x, Shape shape) {
  return {.outputs = {{"y", {x.dtype, std::move(shape)}}}, .in_place = "x", .view = View::kAlways};
}

absl::StatusOr<Outline> InferSqueeze(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  if (!op.squeeze().has_dim()) return Invalid("dim is required");
  ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("dim", op.squeeze().dim(), x));
  if (!SizesMatch(x.shape[axis], 1)) {
    return Invalid("axis ", axis, " of x ", FormatShape(x.shape), " must have size 1");
  }
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  return Reshaped(x, std::move(shape));
}

absl::StatusOr<Outline> InferUnsqueeze(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  if (!op.unsqueeze().has_dim()) return Invalid("dim is required");
  const int64_t dim = op.unsqueeze().dim();
  if (dim < -x.rank() - 1 || dim > x.rank()) {
    return Invalid("dim is ", dim, ", but for x ", FormatShape(x.shape), " must be from ",
                   -x.rank() - 1, " to ", x.rank());
  }
  Shape shape = x.shape;
  shape.insert(shape.begin() + AxisAt(dim, x.rank() + 1), 1);
  return Reshaped(x, std::move(shape));
}

int64_t FlattenStart(const v1::Flatten& flatten) {
  return flatten.has_start_dim() ? flatten.start_dim() : 1;
}

absl::StatusOr<Outline> InferFlatten(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  const v1::Flatten& flatten = op.flatten();
  const TensorSpec& x = tensors.at("x");
  ABSL_ASSIGN_OR_RETURN(const int first, FindAxis("start_dim", FlattenStart(flatten), x));
  ABSL_ASSIGN_OR_RETURN(const int last,
                        FindAxis("end_dim", flatten.has_end_dim() ? flatten.end_dim() : -1, x));
  if (first > last) return Invalid("start_dim is axis ", first, ", after end_dim, axis ", last);
  Shape shape = x.shape;
  shape[last] = Product(std::span(x.shape).subspan(first, last - first + 1));
  shape.erase(shape.begin() + first, shape.begin() + last);
  return Reshaped(x, std::move(shape));
}

// The size for the -1 among `wanted`, if they have one, so that they hold as much as `given`.
absl::StatusOr<int64_t> SizeLeftOver(Shape given, Shape wanted, bool has_free_size) {
  TensorSpec known{DType::kBool, wanted};
  std::ranges::replace(known.shape, kUnknownSize, 1);
  if (!known.CheckedBytes().ok()) return Invalid("its size overflows");
  if (has_free_size && Product(given) == 0 && Product(wanted) == 0) {
    // Any size would do for an empty batch, which gets that of a batch of one.
    std::ranges::replace(given, 0, 1);
    std::ranges::replace(wanted, 0, 1);
  }
  const int64_t total = Product(given);
  const int64_t part = Product(wanted);
  if (total == kUnknownSize || part == kUnknownSize) return kUnknownSize;
  if (has_free_size ? part == 0 || total % part != 0 : total != part) {
    return Invalid("the numbers of elements differ");
  }
  return has_free_size ? total / part : 1;
}

absl::Status CheckReshape(const v1::Reshape& reshape, bool has_like) {
  const auto& shape = reshape.shape();
  if (shape.empty() && !has_like) return Invalid("it needs a shape, or the input like");
  ABSL_RETURN_IF_ERROR(CheckAxisCount("shape", shape.size()));
  if (std::ranges::count(shape, -1) > 1 ||
      std::ranges::any_of(shape, [](int64_t size) { return size < -1; })) {
    return Invalid("shape is ", FormatShape(shape), ", but its only negative size may be one -1");
  }
  const int64_t copied = std::ranges::count(shape, 0);
  if (!reshape.like_dims().empty() && reshape.like_dims_size() != copied) {
    return Invalid("like_dims has ", reshape.like_dims_size(), " axes, but shape ",
                   FormatShape(shape), " copies ", copied);
  }
  return absl::OkStatus();
}

// `given` and `wanted` are as for SizeLeftOver(). `free_size` is null, or the -1 in `shape`.
absl::StatusOr<Outline> FinishReshape(const TensorSpec& x, Shape& shape, const Shape& given,
                                      const Shape& wanted, int64_t* free_size) {
  const absl::StatusOr<int64_t> left = SizeLeftOver(given, wanted, free_size != nullptr);
  if (!left.ok()) {
    return Invalid("x ", FormatShape(x.shape), " cannot take the shape ", FormatShape(shape), ": ",
                   left.status().message());
  }
  if (free_size != nullptr) *free_size = *left;
  return Reshaped(x, shape);
}

absl::StatusOr<Outline> InferReshapeBySizes(const v1::Reshape& reshape, const NamedSpecs& tensors) {
  if (!reshape.shape().empty() || !reshape.like_dims().empty()) {
    return Invalid("sizes stands instead of shape and like_dims");
  }
  ABSL_RETURN_IF_ERROR(CheckAxisCount("sizes", reshape.sizes_size()));
  Shape shape(reshape.sizes_size(), -1);
  Shape wanted;
  int64_t* free_size = nullptr;
  for (int i = 0; i < reshape.sizes_size(); ++i) {
    if (SizeLiteral(reshape.sizes(i)) != -1) {
      ABSL_ASSIGN_OR_RETURN(shape[i], EvaluateSize("sizes", reshape.sizes(i), tensors));
      wanted.push_back(shape[i]);
    } else if (std::exchange(free_size, &shape[i]) != nullptr) {
      return Invalid("sizes may have only one -1");
    }
  }
  return FinishReshape(tensors.at("x"), shape, tensors.at("x").shape, wanted, free_size);
}

absl::StatusOr<Outline> InferReshape(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& /*limits*/) {
  const v1::Reshape& reshape = op.reshape();
  if (!reshape.sizes().empty()) return InferReshapeBySizes(reshape, tensors);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec* like = tensors.Find("like");
  ABSL_RETURN_IF_ERROR(CheckReshape(reshape, like != nullptr));
  const TensorSpec& model = like != nullptr ? *like : x;
  Shape shape(reshape.shape().begin(), reshape.shape().end());
  if (shape.empty()) shape.assign(model.rank(), 0);
  // A size that is copied from x cancels, so that the rest can be worked out without it.
  Shape given = x.shape;
  Shape wanted;
  int64_t* free_size = nullptr;
  for (int i = 0, copies = 0; i < shape.size(); ++i) {
    if (shape[i] == -1) {
      free_size = &shape[i];
      continue;
    }
    if (shape[i] == 0) {
      const int64_t dim = reshape.like_dims().empty() ? i : reshape.like_dims(copies++);
      if (dim < -model.rank() || dim >= model.rank()) {
        return Invalid("size ", i, " of shape copies axis ", dim, ", which ",
                       like != nullptr ? "like " : "x ", FormatShape(model.shape), " lacks");
      }
      const int axis = AxisAt(dim, model.rank());
      shape[i] = model.shape[axis];
      if (like == nullptr && std::exchange(given[axis], 1) == shape[i]) continue;
    }
    wanted.push_back(shape[i]);
  }
  return FinishReshape(x, shape, given, wanted, free_size);
}

void FillSame(const v1::Op& /*op*/, const NamedTensors& inputs, Tensor& y, Context& context) {
  Copy({{y.elements(), 1, 1}}, y.dtype(), inputs.at("x").bytes().data(), y.mutable_bytes().data(),
       context.threads);
}

// Each of these four gives the size that an axis of y takes over from one axis of an input.
std::optional<int64_t> SqueezedSize(const OpNode& node, int axis) {
  return node.x()[axis < AxisAt(node.op.squeeze().dim(), node.x().size()) ? axis : axis + 1];
}

std::optional<int64_t> UnsqueezedSize(const OpNode& node, int axis) {
  return node.x()[axis < AxisAt(node.op.unsqueeze().dim(), node.y().size()) ? axis : axis - 1];
}

std::optional<int64_t> FlattenedSize(const OpNode& node, int axis) {
  const int start = AxisAt(FlattenStart(node.op.flatten()), node.x().size());
  if (axis == start) return std::nullopt;
  return node.x()[axis < start ? axis : axis + node.x().size() - node.y().size()];
}

std::optional<int64_t> ReshapedSize(const OpNode& node, int axis) {
  const SizeList source = node.inputs.at(node.inputs.contains("like") ? "like" : "x");
  const auto& shape = node.op.reshape().shape();
  if (shape.empty()) return source[axis];
  if (shape[axis] != 0) return std::nullopt;
  const auto& like_dims = node.op.reshape().like_dims();
  const auto zeros = static_cast<int>(std::count(shape.begin(), shape.begin() + axis, 0));
  return source[AxisAt(like_dims.empty() ? axis : like_dims[zeros], source.size())];
}

template <auto kCopiedSize>
std::optional<int64_t> RegroupedSize(const OpNode& node, size_t /*output*/, int axis) {
  if (!node.op.reshape().sizes().empty()) return std::nullopt;
  if (const auto copied = kCopiedSize(node, axis)) return copied;
  // This axis takes what the others leave.
  Shape others(node.y().begin(), node.y().end());
  for (int i = 0; i < std::ssize(others); ++i) {
    if (others[i] == kUnknownSize) others[i] = kCopiedSize(node, i).value_or(1);
  }
  const Volume whole = Volume::Of(node.x());
  for (const int64_t symbol : whole.symbols) {
    others[axis] = symbol;
    if (whole.known > 0 && Volume::Of(others) == whole) return symbol;
  }
  return std::nullopt;
}

// To the axis of y that has the same size, and as many elements before it.
std::optional<int> FollowRegrouped(const OpNode& node, std::string_view port, int axis,
                                   size_t /*output*/) {
  if (port != "x") return std::nullopt;
  for (int candidate = 0; candidate < std::ssize(node.y()); ++candidate) {
    if (node.y()[candidate] == node.x()[axis] &&
        Volume::Of(node.y().first(candidate)) == Volume::Of(node.x().first(axis))) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::string ReshapeExpression(const OpNode& node, int axis) {
  const auto& sizes = node.op.reshape().sizes();
  return sizes.empty() || SizeLiteral(sizes[axis]) == -1 ? "" : sizes[axis];
}

template <auto kCopiedSize>
constexpr OpDefinition Regrouping(decltype(OpDefinition::infer) infer,
                                  decltype(OpDefinition::ports) ports = OnlyX,
                                  decltype(AxisRule::size_expression) expression = nullptr) {
  return {.ports = ports,
          .infer = infer,
          .prepare = Prepare<FillSame>,
          .axes = {.follow = FollowRegrouped,
                   .size = RegroupedSize<kCopiedSize>,
                   .size_expression = expression,
                   .regroups = true},
          .rewrites = {.idle_if_alike = true}};
}

const RegisteredOp kFlatten(v1::Op::kFlatten, Regrouping<FlattenedSize>(InferFlatten));
const RegisteredOp kReshape(v1::Op::kReshape, Regrouping<ReshapedSize>(InferReshape, XAndSizePorts,
                                                                       ReshapeExpression));
const RegisteredOp kSqueeze(v1::Op::kSqueeze, Regrouping<SqueezedSize>(InferSqueeze));
const RegisteredOp kUnsqueeze(v1::Op::kUnsqueeze, Regrouping<UnsqueezedSize>(InferUnsqueeze));

}  // namespace
}  // namespace kiln::array
