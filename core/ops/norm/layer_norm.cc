#include "absl/strings/str_cat.h"
#include "core/ops/definitions.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/parallel.h"
#include "core/ops/primitive_cache.h"
#include "core/tensor/convert.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

class LayerNorm : public Kernel {
 public:
  LayerNorm(float epsilon, const NamedTensors& weights) : epsilon_(epsilon) {
    for (const auto& [name, tensor] : weights) weights_.Add(name, Convert(tensor, DType::kFp32));
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    if (x.elements() == 0) return absl::OkStatus();
    const int64_t length = x.shape().back();
    const Tensor* gamma = weights_.Find("gamma");
    const Tensor* beta = weights_.Find("beta");
    const int flags = (gamma ? dnnl_use_scale : 0) | (beta ? dnnl_use_shift : 0);
    ForEachBlock(0, x.elements() / length, 64, [&](int64_t start, int64_t rows) {
      const auto primitive = context.primitives.Get(
          {"layer_norm", {rows, length, flags, std::bit_cast<int32_t>(epsilon_)}}, [&] {
            const dnnl::memory::desc data({rows, length}, DnnlType(DType::kFp32), {length, 1});
            return Primitive(
                dnnl::layer_normalization_forward::primitive_desc(
                    CpuEngine(), dnnl::prop_kind::forward_inference, data, data, epsilon_,
                    static_cast<dnnl::normalization_flags>(flags), SharedAttributes()),
                (20 << 10) + 10 * length);
          });
      Execution execution(*primitive, context.buffers);
      if (gamma) execution.Bind(DNNL_ARG_SCALE, gamma->bytes().data());
      if (beta) execution.Bind(DNNL_ARG_SHIFT, beta->bytes().data());
      execution.Bind(DNNL_ARG_SRC, &x.values<float>()[start * length])
          .Bind(DNNL_ARG_DST, &outputs.at("y").values<float>()[start * length])
          .Run();
    });
    return absl::OkStatus();
  }

 private:
  const float epsilon_;
  NamedTensors weights_;
};

}  // namespace

const OpDefinition kLayerNorm = {
    .ports = [](const v1::Op&) -> Ports {
      return {{"x"}, {"gamma", true, true, "weight"}, {"beta", true, true, "bias"}};
    },
    .infer = [](const v1::Op&, const NamedSpecs& tensors,
                const OpLimits&) -> absl::StatusOr<Outline> {
      const TensorSpec& x = tensors.at("x");
      if (x.dtype != DType::kFp32 || x.rank() == 0) {
        return absl::InvalidArgumentError(absl::StrCat("x is ", x, ", not FP32 with an axis"));
      }
      for (const auto& [name, spec] : tensors) {
        if (name != "x" && (spec.rank() != 1 || !SizesMatch(spec.shape[0], x.shape.back()))) {
          return absl::InvalidArgumentError(
              absl::StrCat(name, " has ", spec.elements(), " elements, but the last axis of x ",
                           FormatShape(x.shape), " has ", x.shape.back()));
        }
      }
      return Outline{.outputs = {{"y", x}}, .in_place = "x"};
    },
    .prepare = [](const v1::Op& op, const NamedTensors& weights,
                  Context&) -> absl::StatusOr<std::unique_ptr<Kernel>> {
      const v1::LayerNorm& norm = op.layer_norm();
      return std::make_unique<LayerNorm>(norm.has_epsilon() ? norm.epsilon() : 1e-5F, weights);
    },
};

}  // namespace kiln
