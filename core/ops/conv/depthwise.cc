// A depthwise convolution, which has no matrix to multiply: it is a pool with a weight for each
// tap. The loop reads x where it lies, and so serves any size with nothing to compile.

#include <memory>
#include <vector>

#include "core/ops/conv/adapter.h"
#include "core/ops/conv/layer.h"
#include "core/ops/parallel.h"

namespace kiln {
namespace {

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const ConvLayer& layer, const ConvWeights& weights)
      : slides_(layer.slides),
        after_(*RectifierOf(layer.fusion.after())),
        weights_(Tensor::Allocate({DType::kFp32, {layer.taps(), layer.groups}})),
        bias_(weights.bias) {
    const float* from = weights.weight.values<float>().data();
    float* to = weights_.mutable_values<float>().data();
    for (int64_t channel = 0; channel < layer.groups; ++channel) {
      for (int64_t tap = 0; tap < layer.taps(); ++tap) to[tap * layer.groups + channel] = *from++;
    }
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    const Tensor* residual = inputs.Find("residual");
    Tensor& y = outputs.at("y");
    const WindowGrid grid = WindowGrid::Of(slides_, x.shape(), y.shape());
    const double work =
        kWorkPerElement * weights_.shape()[0] * RoundUp(grid.channels, kFrameMultiple);
    return ShareStretches(
        grid.samples, grid.pixels(), work, context, [&](int64_t sample, Interval pixels) {
          const int64_t start = sample * grid.pixels() * grid.channels;
          const ConvFinish finish = {
              bias_.data(), residual != nullptr ? &residual->values<float>()[start] : nullptr,
              after_};
          ConvolveDepthwise(
              grid, pixels, x.values<float>().data() + sample * grid.sample_elements(),
              weights_.values<float>().data(), finish, &y.mutable_values<float>()[start]);
        });
  }

 private:
  const Slides slides_;
  const Rectifier after_;
  Tensor weights_;
  const std::vector<float> bias_;
};

ConvTraits DepthwiseTraits(const ConvLayer& layer) {
  return {.applies_after = RectifierOf(layer.fusion.after()).has_value(),
          .prepared_bytes = layer.groups * (layer.taps() + 1) * sizeof(float)};
}

std::unique_ptr<Kernel> PrepareDepthwise(const ConvLayer& layer, const ConvWeights& weights,
                                         Context& /*context*/) {
  return std::make_unique<DepthwiseKernel>(layer, weights);
}

}  // namespace

const ConvMethod kDepthwiseConv = {DepthwiseTraits, PrepareDepthwise};

}  // namespace kiln
