#include "core/importer/burn/guess.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/tensor/statistics.h"

namespace kiln {
namespace {

constexpr std::string_view kNormWithShift = "LayerNorm, GroupNorm or InstanceNorm";
constexpr std::string_view kNormWithoutShift = "RmsNorm, or LayerNorm without bias";

struct Signature {
  std::string_view fields;  // A module has at least these.
  std::string_view kind;
};

// The first that matches wins. Constants count: MessagePack and JSON keep their names.
constexpr Signature kSignatures[] = {
    {"running_mean running_var", "BatchNorm"},
    {"m m_min v v_min", "QuantizedBatchNorm"},
    {"num_groups num_channels", "GroupNorm"},
    {"num_channels affine", "InstanceNorm"},
    {"gamma beta epsilon", "LayerNorm"},
    {"gamma epsilon", "RmsNorm"},
    {"gamma beta", kNormWithShift},
    {"gamma", kNormWithoutShift},
    {"alpha alpha_value", "PRelu"},
    {"weight offset_groups", "DeformConv2d"},
    {"query key value output", "MultiHeadAttention"},
    {"linear_inner linear_outer dropout", "PositionWiseFeedForward"},
    {"linear_inner linear_outer", "PositionWiseFeedForward or SwiGlu"},
    {"mha pwff", "TransformerEncoderLayer"},
    {"self_attn cross_attn pwff", "TransformerDecoderLayer"},
    {"input_transform hidden_transform", "GateController"},
    {"input_gate forget_gate output_gate cell_gate", "Lstm"},
    {"update_gate reset_gate new_gate", "Gru"},
    {"time sum", "AdaGrad's state"},
    {"time moment_1 moment_2", "Adam's state"},
};

bool HasFields(const RecordNode& node, std::string_view fields) {
  for (const std::string_view field : absl::StrSplit(fields, ' ')) {
    if (node.Find(field) == nullptr) return false;
  }
  return true;
}

const Tensor* FindTensor(const Record& record, const RecordNode& node, std::string_view name) {
  const RecordNode* field = node.Find(name);
  const auto* tensor = field == nullptr ? nullptr : field->As<RecordNode::TensorIndex>();
  return tensor == nullptr ? nullptr : &record.tensors()[tensor->index].tensor;
}

std::string GuessFromShapes(const Tensor& weight, const Tensor* bias) {
  const int rank = weight.spec().rank();
  if (rank == 1) return std::string(bias != nullptr ? kNormWithShift : kNormWithoutShift);
  if (rank == 2) return bias != nullptr ? "Linear" : "Linear or Embedding";
  if (rank < 3 || rank > 5) return "";
  std::string transposed = absl::StrCat("ConvTranspose", rank - 2, "d");
  // Only a transposed convolution's weight starts with its input channels.
  if (bias != nullptr && bias->elements() != weight.shape()[0]) return transposed;
  return absl::StrCat("Conv", rank - 2, "d or ", transposed);
}

// How many of the first `tensors` are float vectors of one length, up to `most`.
size_t CountLikeVectors(std::span<const RecordTensor> tensors, size_t most) {
  size_t count = 0;
  for (const RecordTensor& entry : tensors.first(std::min(most, tensors.size()))) {
    const TensorSpec& spec = entry.tensor.spec();
    if (spec.rank() != 1 || !IsFloat(spec.dtype) || spec != tensors[0].tensor.spec()) break;
    ++count;
  }
  return count;
}

bool CouldBeBias(const Shape& weight, int64_t length) {
  if (length == weight[0]) return true;
  if (weight.size() == 2) return length == weight[1];
  const int64_t groups = weight[1] == 0 ? 0 : length / weight[1];
  return groups > 0 && length == groups * weight[1] && weight[0] % groups == 0;
}

}  // namespace

std::string GuessModule(const Record& record, const RecordNode& node) {
  if (IsNestedInstanceNorm(record, node)) return "InstanceNorm";
  for (const auto& [fields, kind] : kSignatures) {
    if (HasFields(node, fields)) return std::string(kind);
  }
  const Tensor* weight = FindTensor(record, node, "weight");
  if (weight == nullptr) return "";
  const int rank = weight->spec().rank();
  if (rank > 2 && node.Find("kernel_size") != nullptr) {
    return absl::StrCat(node.Find("padding_out") != nullptr ? "ConvTranspose" : "Conv", rank - 2,
                        "d");
  }
  if (rank == 2 && !StoresOnlyPaths(record.format())) {
    return node.Find("bias") != nullptr ? "Linear" : "Embedding";
  }
  return GuessFromShapes(*weight, FindTensor(record, node, "bias"));
}

PositionalGuess GuessModuleAtFront(std::span<const RecordTensor> tensors) {
  const Tensor& first = tensors[0].tensor;
  if (!IsFloat(first.dtype()) || first.spec().rank() == 0) return {};
  if (first.spec().rank() == 1) {
    const size_t vectors = CountLikeVectors(tensors, 4);
    // The fourth is a variance.
    if (vectors == 4 && Measure(tensors[3].tensor).min > 0) return {"BatchNorm", 4};
    if (vectors > 1) return {std::string(kNormWithShift), 2};
    return {std::string(kNormWithoutShift), 1};
  }
  // A norm that follows brings two or four vectors, so an odd number starts with a bias.
  const bool biased = CountLikeVectors(tensors.subspan(1), 5) % 2 == 1 &&
                      CouldBeBias(first.shape(), tensors[1].tensor.elements());
  return {GuessFromShapes(first, biased ? &tensors[1].tensor : nullptr), biased ? 2U : 1U};
}

bool IsNestedInstanceNorm(const Record& record, const RecordNode& node) {
  const RecordNode* inner = node.Find("group_norm");
  return record.encoding().element_lists && node.children().size() == 1 && inner != nullptr &&
         HasFields(*inner, "num_groups num_channels");
}

}  // namespace kiln
