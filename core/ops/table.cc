#include "core/ops/table.h"

#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/definitions.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

const OpDefinition* Definition(v1::Op::KindCase kind) {
  switch (kind) {
    case v1::Op::kBatchNorm:
      return &kBatchNorm;
    case v1::Op::kConvTranspose1D:
      return &kConvTranspose1d;
    case v1::Op::kDequantize:
      return &kDequantize;
    case v1::Op::kGroupNorm:
      return &kGroupNorm;
    case v1::Op::kInstanceNorm:
      return &kInstanceNorm;
    case v1::Op::kLayerNorm:
      return &kLayerNorm;
    case v1::Op::kQuantize:
      return &kQuantize;
    case v1::Op::kQuantizedBatchNorm:
      return &kQuantizedBatchNorm;
    case v1::Op::kRmsNorm:
      return &kRmsNorm;
    case v1::Op::KIND_NOT_SET:
      break;
  }
  return nullptr;
}

absl::Status CheckKnown(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return absl::UnimplementedError(absl::StrCat("this server does not know field ",
                                                 unknown.field(0).number(), " of ",
                                                 message.GetTypeName()));
  }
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

absl::StatusOr<const OpDefinition*> FindOp(const v1::Op& op) {
  ABSL_RETURN_IF_ERROR(CheckKnown(op));
  const OpDefinition* definition = Definition(op.kind_case());
  if (definition == nullptr) return absl::InvalidArgumentError("no op is given");
  return definition;
}

std::string_view OpName(const v1::Op& op) {
  const auto* field = v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
  return field == nullptr ? std::string_view() : field->name();
}

}  // namespace kiln
