#include "core/ops/registry.h"

#include <stdexcept>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

absl::flat_hash_map<v1::Op::KindCase, const OpDefinition*>& Definitions() {
  static absl::NoDestructor<absl::flat_hash_map<v1::Op::KindCase, const OpDefinition*>> definitions;
  return *definitions;
}

absl::Status CheckNoUnknownField(const google::protobuf::Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  if (unknown.empty()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("this server does not know field ",
                                               unknown.field(0).number(), " of ",
                                               message.GetTypeName()));
}

absl::Status CheckKnown(const google::protobuf::Message& message) {
  ABSL_RETURN_IF_ERROR(CheckNoUnknownField(message));
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->is_repeated()) continue;
    if (field->message_type() != nullptr) {
      ABSL_RETURN_IF_ERROR(CheckKnown(reflection.GetMessage(message, field)));
    } else if (field->enum_type() != nullptr) {
      const int value = reflection.GetEnumValue(message, field);
      if (field->enum_type()->FindValueByNumber(value) == nullptr) {
        return absl::UnimplementedError(
            absl::StrCat("this server does not know value ", value, " of ", field->full_name()));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

RegisteredOp::RegisteredOp(v1::Op::KindCase kind, const OpDefinition& definition)
    : definition_(definition) {
  if (!Definitions().emplace(kind, &definition_).second) {
    throw std::logic_error(absl::StrCat("field ", kind, " of Op has two definitions"));
  }
}

absl::StatusOr<const OpDefinition*> FindOp(const v1::Op& op) {
  // An Op has only its kind, and CheckKnown() would look at the field of every other kind too.
  ABSL_RETURN_IF_ERROR(CheckNoUnknownField(op));
  if (op.kind_case() == v1::Op::KIND_NOT_SET) return absl::InvalidArgumentError("no op is given");
  ABSL_RETURN_IF_ERROR(CheckKnown(AttributesOf(op)));
  const OpDefinition& definition = DefinitionOf(op);
  if (definition.ports != nullptr) return &definition;
  return absl::UnimplementedError(absl::StrCat("this server has no definition of ", OpName(op)));
}

const OpDefinition& DefinitionOf(const v1::Op& op) {
  static constexpr OpDefinition kNone = {};
  const auto found = Definitions().find(op.kind_case());
  return found == Definitions().end() ? kNone : *found->second;
}

const google::protobuf::Message& AttributesOf(const v1::Op& op) {
  return v1::Op::GetReflection()->GetMessage(
      op, v1::Op::descriptor()->FindFieldByNumber(op.kind_case()));
}

google::protobuf::Message* MutableAttributesOf(v1::Op& op) {
  return v1::Op::GetReflection()->MutableMessage(
      &op, v1::Op::descriptor()->FindFieldByNumber(op.kind_case()));
}

std::string_view OpName(const v1::Op& op) {
  const auto* field = v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
  return field == nullptr ? std::string_view() : field->name();
}

}  // namespace kiln
