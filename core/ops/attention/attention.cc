// softmax(query * key' * scale + biases) * value, on tensors that are already projected.

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/attention/heads.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/mask.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

class AttentionKernel : public Fp32Kernel {
 public:
  AttentionKernel(const v1::Attention& options, const NamedTensors& weights)
      : heads_(options, weights), group_(GroupOf(options)) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    Tensor& y = outputs.at("y");
    const Tensor* key = inputs.Find("key");
    const Tensor* lengths = inputs.Find("lengths");
    const int64_t d_model = y.shape().back();
    const int length_axis = y.spec().rank() - 2;
    const auto rows = [&](std::string_view name, int64_t joined_at) {
      const Tensor& tensor = inputs.at(key == nullptr ? "query" : name);
      return HeadRows{tensor.values<float>().data() + (key == nullptr ? joined_at : 0),
                      tensor.shape().back()};
    };
    return heads_.Run({.query = rows("query", 0),
                       .key = rows("key", d_model),
                       .value = rows("value", d_model + d_model / group_),
                       .y = MutableFloats(y),
                       .d_model = d_model,
                       .batch = (lengths == nullptr ? y : *lengths).shape()[0],
                       .queries = y.shape()[length_axis],
                       .keys = (key == nullptr ? y : *key).shape()[length_axis]},
                      inputs, context);
  }

  const Heads heads_;
  const int64_t group_;
};

Ports AttentionPorts(const v1::Op& /*op*/) {
  Ports ports = {{.name = "query"}};
  for (const char* name :
       {"key", "value", "mask_pad", "mask_keep", "mask_attn", "lengths", "starts", "attn_bias"}) {
    ports.push_back({.name = name, .optional = true});
  }
  for (const char* name :
       {"query_norm", "key_norm", "relative_bias", "relative_key", "relative_query"}) {
    ports.push_back({.name = name, .optional = true, .weight = true, .by_position = false});
  }
  return ports;
}

absl::StatusOr<Outline> InferAttention(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const TensorSpec& query = tensors.at("query");
  const bool packed = tensors.contains("lengths");
  ABSL_RETURN_IF_ERROR(
      CheckData("query", query, query.rank() == (packed ? 2 : 3),
                packed ? "[tokens, width] with lengths" : "[batch, length, width]"));
  ABSL_RETURN_IF_ERROR(Heads::CheckCounts(op.attention()));
  TensorSpec y = query;
  if (!tensors.contains("key") && !tensors.contains("value") && y.shape.back() != kUnknownSize) {
    const int64_t group = GroupOf(op.attention());
    if (y.shape.back() % (group + 2) != 0) {
      return Invalid("without key and value, the last axis of query must be ",
                     group == 1 ? "3 * d_model" : "(n_heads + 2 * n_kv_heads) * head size",
                     ", but it is ", query);
    }
    y.shape.back() = y.shape.back() / (group + 2) * group;
  }
  Outline outline = {.outputs = {{"y", y}}};
  ABSL_RETURN_IF_ERROR(Heads::Infer(op.attention(), tensors, y, outline).status());
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareAttention(const v1::Op& op,
                                                         const NamedTensors& weights,
                                                         Context& /*context*/) {
  return std::make_unique<AttentionKernel>(op.attention(), weights);
}

std::optional<int> FollowBatch(const OpNode& /*node*/, std::string_view port, int axis,
                               size_t /*output*/) {
  return AxisIf(axis == 0 && !port.starts_with("relative_") && !port.ends_with("_norm"), 0);
}

std::optional<int64_t> SizeOfQuery(const OpNode& node, size_t /*output*/, int axis) {
  return axis < 2 ? std::optional(node.inputs.at("query")[axis]) : std::nullopt;
}

std::vector<std::pair<int64_t, int64_t>> KeyLengths(const OpNode& node) {
  const int64_t keys = node.inputs.at(node.inputs.contains("key") ? "key" : "query")[1];
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (const auto& [port, sizes] : node.inputs) {
    if (port == "value" || IsPaddingMask(port)) pairs.emplace_back(keys, sizes[1]);
  }
  return pairs;
}

KeyMasking MaskingOf(const v1::Op& op) {
  return {.causal = op.attention().causal(), .hides_keys = MinFloatOf(op.attention()) <= -1e4F};
}

// With `lengths`, the sequences lie end to end along the first axis.
bool HasBatchAxis(const OpNode& node) { return !node.inputs.contains("lengths"); }

void AdoptAttentionFormula(BurnRelease release, v1::Op& op) {
  AdoptSoftmax(release, *op.mutable_attention());
}

const RegisteredOp kAttention(v1::Op::kAttention,
                              {.ports = AttentionPorts,
                               .infer = InferAttention,
                               .prepare = PrepareAttention,
                               .axes = {.follow = FollowBatch,
                                        .size = SizeOfQuery,
                                        .equal_sizes = KeyLengths,
                                        .attention = MaskingOf},
                               .rewrites = {.per_token = PerToken::kCostly},
                               .rules_hold = HasBatchAxis,
                               .burn = {.adopt_formula = AdoptAttentionFormula}});

}  // namespace
}  // namespace kiln::dense
