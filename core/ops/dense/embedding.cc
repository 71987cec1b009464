// y[..., :] = weight[x[...], :].

#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/parallel.h"
#include "core/ops/registry.h"
#include "core/ops/simd/convert.h"
#include "core/tensor/convert.h"

namespace kiln::dense {
namespace {

// A table of halves is widened a row at a time, as it is read.
DType TableType(DType stored) { return stored == DType::kFp64 ? DType::kFp32 : stored; }

class EmbeddingKernel : public Kernel {
 public:
  explicit EmbeddingKernel(Tensor table) : table_(std::move(table)) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    const std::byte* ids = x.bytes().data();
    const size_t id_bytes = ElementSize(x.dtype());
    const auto id_at = [&](int64_t i) { return LoadElement(x.dtype(), ids + i * id_bytes); };
    const int64_t count = x.elements();
    const int64_t rows = table_.shape()[0];
    for (int64_t i = 0; i < count; ++i) {
      if (const double id = id_at(i); id < 0 || id >= rows) {
        return Invalid("x", FormatShape(IndexOf(i, x.shape())), " is ", absl::StrFormat("%.0f", id),
                       ", but weight has only rows 0 to ", rows - 1,
                       ": a token id is out of range or, if these are positions, the sequence is "
                       "too long");
      }
    }
    const int64_t width = table_.shape()[1];
    const size_t row_bytes = width * ElementSize(table_.dtype());
    float* y = MutableFloats(outputs.at("y"));
    ParallelFor(ThreadsFor(16.0 * count * width, context.threads), count,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    ToFp32(table_.dtype(),
                           table_.buffer().get() + static_cast<int64_t>(id_at(i)) * row_bytes,
                           y + i * width, width);
                  }
                });
    return absl::OkStatus();
  }

 private:
  const Tensor table_;
};

Ports EmbeddingPorts(const v1::Op& /*op*/) {
  return {{.name = "x"}, {.name = "weight", .weight = true}};
}

absl::StatusOr<Outline> InferEmbedding(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& weight = tensors.at("weight");
  if (IsFloat(x.dtype) || x.dtype == DType::kBool) return Invalid("x must be integers, but is ", x);
  if (!IsFloat(weight.dtype) || weight.rank() != 2 || std::ranges::count(weight.shape, 0) > 0) {
    return Invalid("weight must be floats [n_embedding, d_model] and not empty, but is ", weight);
  }
  TensorSpec y = {DType::kFp32, x.shape};
  y.shape.push_back(weight.shape[1]);
  return Outline{.outputs = {{"y", y}},
                 .prepared_bytes = LeadingElements(weight) * ElementSize(TableType(weight.dtype))};
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareEmbedding(const v1::Op& /*op*/,
                                                         const NamedTensors& weights,
                                                         Context& /*context*/) {
  const Tensor& weight = weights.at("weight");
  const DType type = TableType(weight.dtype());
  // A copy, since a record's tensor keeps the whole file in memory.
  return std::make_unique<EmbeddingKernel>(
      type == weight.dtype() ? Tensor::CopyOf(weight.spec(), weight.bytes().data())
                             : Convert(weight, type));
}

// It has no attributes, but calls should share the copy.
void FillEmbeddingDefaults(v1::Op& /*op*/) {}

std::optional<int> FollowIds(const OpNode& /*node*/, std::string_view port, int axis,
                             size_t /*output*/) {
  return AxisIf(port == "x", axis);
}

std::optional<int64_t> TableRows(const OpNode& node) {
  return node.weights.empty() ? std::nullopt : std::optional(node.weights.at("weight")[0]);
}

const RegisteredOp kEmbedding(v1::Op::kEmbedding,
                              {.ports = EmbeddingPorts,
                               .infer = InferEmbedding,
                               .prepare = PrepareEmbedding,
                               .fill_defaults = FillEmbeddingDefaults,
                               .axes = {.follow = FollowIds, .index_limit = TableRows}});

}  // namespace
}  // namespace kiln::dense
