#include "core/ops/registry.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/definitions.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

struct Row {
  v1::Op::KindCase kind;
  const OpDefinition* definition;
};

constexpr Row kTable[] = {
    {v1::Op::kTransformerEncoder, &kTransformerEncoder},
    // norm/
    {v1::Op::kBatchNorm, &kBatchNorm},
    {v1::Op::kGroupNorm, &kGroupNorm},
    {v1::Op::kInstanceNorm, &kInstanceNorm},
    {v1::Op::kLayerNorm, &kLayerNorm},
    {v1::Op::kRmsNorm, &kRmsNorm},
    // dense/
    {v1::Op::kAttention, &kAttention},
    {v1::Op::kBiLstm, &kBiLstm},
    {v1::Op::kEmbedding, &kEmbedding},
    {v1::Op::kLinear, &kLinear},
    {v1::Op::kLstm, &kLstm},
    {v1::Op::kMultiHeadAttention, &kMultiHeadAttention},
    {v1::Op::kPositionalEncoding, &kPositionalEncoding},
    {v1::Op::kPositions, &kPositions},

    // quantized/
    {v1::Op::kDequantize, &kDequantize},
    {v1::Op::kQuantize, &kQuantize},
    {v1::Op::kQuantizedBatchNorm, &kQuantizedBatchNorm},
    // array/
    {v1::Op::kAdd, &kAdd},
    {v1::Op::kCat, &kCat},
    {v1::Op::kDiv, &kDiv},
    {v1::Op::kFlatten, &kFlatten},
    {v1::Op::kGelu, &kGelu},
    {v1::Op::kL2Normalize, &kL2Normalize},
    {v1::Op::kLeakyRelu, &kLeakyRelu},
    {v1::Op::kLogSoftmax, &kLogSoftmax},
    {v1::Op::kMaxDim, &kMaxDim},
    {v1::Op::kMeanDim, &kMeanDim},
    {v1::Op::kFirstDim, &kFirstDim},
    {v1::Op::kMul, &kMul},
    {v1::Op::kPermute, &kPermute},
    {v1::Op::kRelu, &kRelu},
    {v1::Op::kReshape, &kReshape},
    {v1::Op::kSigmoid, &kSigmoid},
    {v1::Op::kSilu, &kSilu},
    {v1::Op::kSlice, &kSlice},
    {v1::Op::kSoftmax, &kSoftmax},
    {v1::Op::kSqueeze, &kSqueeze},
    {v1::Op::kSub, &kSub},
    {v1::Op::kTanh, &kTanh},
    {v1::Op::kTranspose, &kTranspose},
    {v1::Op::kUnsqueeze, &kUnsqueeze},
    // conv/
    {v1::Op::kAdaptiveAvgPool1D, &kAdaptiveAvgPool1d},
    {v1::Op::kAdaptiveAvgPool2D, &kAdaptiveAvgPool2d},
    {v1::Op::kAvgPool1D, &kAvgPool1d},
    {v1::Op::kAvgPool2D, &kAvgPool2d},
    {v1::Op::kConv1D, &kConv1d},
    {v1::Op::kConv2D, &kConv2d},
    {v1::Op::kConvTranspose1D, &kConvTranspose1d},
    {v1::Op::kMaxPool1D, &kMaxPool1d},
    {v1::Op::kMaxPool2D, &kMaxPool2d},
};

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
  const Row* row = std::ranges::find(kTable, op.kind_case(), &Row::kind);
  if (row == std::end(kTable)) return absl::InvalidArgumentError("no op is given");
  return row->definition;
}

std::string_view OpName(const v1::Op& op) {
  const auto* field = v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
  return field == nullptr ? std::string_view() : field->name();
}

}  // namespace kiln
