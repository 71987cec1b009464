#include "core/graph/attributes.h"

#include <string_view>

#include "core/ops/registry.h"

namespace kiln {
namespace {

using google::protobuf::FieldDescriptor;

const FieldDescriptor* KindField(const v1::Op& op) {
  return v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
}

// Null if the op has none of this name.
const FieldDescriptor* Attribute(const v1::Op& op, std::string_view name) {
  const FieldDescriptor* kind = KindField(op);
  return kind == nullptr ? nullptr : kind->message_type()->FindFieldByName(name);
}

const google::protobuf::Reflection& Access(const v1::Op& op) {
  return *AttributesOf(op).GetReflection();
}

}  // namespace

bool LacksLayout(const v1::Op& op) {
  const FieldDescriptor* field = Attribute(op, "layout");
  return field != nullptr && !Access(op).HasField(AttributesOf(op), field);
}

void SetLayout(v1::WeightLayout layout, v1::Op& op) {
  Access(op).SetEnumValue(MutableAttributesOf(op), Attribute(op, "layout"), layout);
}

bool IsChannelsLast(const v1::Op& op) {
  const FieldDescriptor* field = Attribute(op, "channels_last");
  return field != nullptr && Access(op).GetBool(AttributesOf(op), field);
}

void SetChannelsLast(v1::Op& op) {
  Access(op).SetBool(MutableAttributesOf(op), Attribute(op, "channels_last"), true);
}

void SetDim(int dim, v1::Op& op) {
  Access(op).SetInt64(MutableAttributesOf(op), Attribute(op, "dim"), dim);
}

bool IsLayer(const v1::Op& op) { return Attribute(op, "fusion") != nullptr; }

const v1::Fusion& FusionOf(const v1::Op& layer) {
  return google::protobuf::DownCastMessage<v1::Fusion>(
      Access(layer).GetMessage(AttributesOf(layer), Attribute(layer, "fusion")));
}

v1::Fusion& MutableFusion(v1::Op& layer) {
  return *google::protobuf::DownCastMessage<v1::Fusion>(
      Access(layer).MutableMessage(MutableAttributesOf(layer), Attribute(layer, "fusion")));
}

void AllowBias(v1::Op& layer) {
  Access(layer).ClearField(MutableAttributesOf(layer), Attribute(layer, "bias"));
}

v1::Op PermuteOp(const Shape& axes) {
  v1::Op op;
  op.mutable_permute()->mutable_axes()->Assign(axes.begin(), axes.end());
  return op;
}

}  // namespace kiln
