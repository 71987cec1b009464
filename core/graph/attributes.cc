#include "core/graph/attributes.h"

#include <numeric>
#include <string_view>
#include <utility>

namespace kiln {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

const FieldDescriptor* KindField(const v1::Op& op) {
  return v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
}

// Null if the op has none of this name.
const FieldDescriptor* Attribute(const v1::Op& op, std::string_view name) {
  const FieldDescriptor* kind = KindField(op);
  return kind == nullptr ? nullptr : kind->message_type()->FindFieldByName(name);
}

const Message& AttributesOf(const v1::Op& op) {
  return v1::Op::GetReflection()->GetMessage(op, KindField(op));
}

Message* MutableAttributes(v1::Op& op) {
  return v1::Op::GetReflection()->MutableMessage(&op, KindField(op));
}

const google::protobuf::Reflection& Access(const v1::Op& op) {
  return *AttributesOf(op).GetReflection();
}

int64_t FromFirstAxis(int64_t axis, int rank) { return axis < 0 ? axis + rank : axis; }

// The activations that have no attributes.
constexpr std::pair<v1::Op::KindCase, v1::Activation::Kind> kPlainActivations[] = {
    {v1::Op::kRelu, v1::Activation::RELU},
    {v1::Op::kSilu, v1::Activation::SILU},
    {v1::Op::kTanh, v1::Activation::TANH},
    {v1::Op::kSigmoid, v1::Activation::SIGMOID},
};

}  // namespace

bool LacksLayout(const v1::Op& op) {
  const FieldDescriptor* field = Attribute(op, "layout");
  return field != nullptr && !Access(op).HasField(AttributesOf(op), field);
}

void SetLayout(v1::WeightLayout layout, v1::Op& op) {
  Access(op).SetEnumValue(MutableAttributes(op), Attribute(op, "layout"), layout);
}

bool IsChannelsLast(const v1::Op& op) {
  const FieldDescriptor* field = Attribute(op, "channels_last");
  return field != nullptr && Access(op).GetBool(AttributesOf(op), field);
}

void SetChannelsLast(v1::Op& op) {
  Access(op).SetBool(MutableAttributes(op), Attribute(op, "channels_last"), true);
}

int DimOf(const v1::Op& op, int rank) {
  const FieldDescriptor* field = Attribute(op, "dim");
  if (!Access(op).HasField(AttributesOf(op), field)) return rank - 1;
  return FromFirstAxis(Access(op).GetInt64(AttributesOf(op), field), rank);
}

void SetDim(int dim, v1::Op& op) {
  Access(op).SetInt64(MutableAttributes(op), Attribute(op, "dim"), dim);
}

bool IsLayer(const v1::Op& op) { return Attribute(op, "fusion") != nullptr; }

const v1::Fusion& FusionOf(const v1::Op& layer) {
  return google::protobuf::DownCastMessage<v1::Fusion>(
      Access(layer).GetMessage(AttributesOf(layer), Attribute(layer, "fusion")));
}

v1::Fusion& MutableFusion(v1::Op& layer) {
  return *google::protobuf::DownCastMessage<v1::Fusion>(
      Access(layer).MutableMessage(MutableAttributes(layer), Attribute(layer, "fusion")));
}

void AllowBias(v1::Op& layer) {
  Access(layer).ClearField(MutableAttributes(layer), Attribute(layer, "bias"));
}

std::optional<v1::Activation> ActivationOf(const v1::Op& op) {
  v1::Activation activation;
  for (const auto& [op_kind, kind] : kPlainActivations) {
    if (op.kind_case() == op_kind) activation.set_kind(kind);
  }
  if (op.has_gelu()) {
    activation.set_kind(op.gelu().approximate() ? v1::Activation::GELU_APPROXIMATE
                                                : v1::Activation::GELU);
  }
  if (op.has_leaky_relu()) activation.set_kind(v1::Activation::LEAKY_RELU);
  if (op.leaky_relu().has_negative_slope()) {
    activation.set_negative_slope(op.leaky_relu().negative_slope());
  }
  if (activation.kind() == v1::Activation::KIND_UNSPECIFIED) return std::nullopt;
  return activation;
}

v1::Op OpOf(const v1::Activation& activation) {
  v1::Op op;
  for (const auto& [op_kind, kind] : kPlainActivations) {
    if (activation.kind() != kind) continue;
    v1::Op::GetReflection()->MutableMessage(&op, v1::Op::descriptor()->FindFieldByNumber(op_kind));
    return op;
  }
  if (activation.kind() != v1::Activation::LEAKY_RELU) {
    op.mutable_gelu()->set_approximate(activation.kind() == v1::Activation::GELU_APPROXIMATE);
    return op;
  }
  v1::LeakyRelu& leaky = *op.mutable_leaky_relu();
  if (activation.has_negative_slope()) leaky.set_negative_slope(activation.negative_slope());
  return op;
}

const v1::Arithmetic* ArithmeticOf(const v1::Op& op) {
  if (op.has_add()) return &op.add();
  if (op.has_sub()) return &op.sub();
  if (op.has_mul()) return &op.mul();
  return op.has_div() ? &op.div() : nullptr;
}

const v1::Reduction* ReductionOf(const v1::Op& op) {
  if (op.has_max_dim()) return &op.max_dim();
  if (op.has_mean_dim()) return &op.mean_dim();
  return op.has_first_dim() ? &op.first_dim() : nullptr;
}

bool IsRegrouping(const v1::Op& op) {
  return op.has_reshape() || op.has_flatten() || op.has_squeeze() || op.has_unsqueeze();
}

Shape PermutationOf(const v1::Op& op, int rank) {
  Shape axes(rank);
  if (op.has_permute()) {
    for (int i = 0; i < rank; ++i) axes[i] = FromFirstAxis(op.permute().axes(i), rank);
    return axes;
  }
  std::iota(axes.begin(), axes.end(), 0);
  const auto& dims = op.transpose().dims();
  std::swap(axes[FromFirstAxis(dims.empty() ? -2 : dims[0], rank)],
            axes[FromFirstAxis(dims.empty() ? -1 : dims[1], rank)]);
  return axes;
}

v1::Op PermuteOp(const Shape& axes) {
  v1::Op op;
  op.mutable_permute()->mutable_axes()->Assign(axes.begin(), axes.end());
  return op;
}

}  // namespace kiln
