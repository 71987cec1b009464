// A convolution exactly as its formula has it, one product at a time.
//
// The fast methods add weights together, skip padding, or multiply by padding that the formula
// lacks. That changes nothing unless a weight is infinite or NaN, and then they leave it to this.

#include <memory>
#include <utility>
#include <vector>

#include "core/ops/conv/adapter.h"
#include "core/ops/conv/layer.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/activation.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// A product here takes about as long as this many of a matrix product's.
constexpr double kWorkPerPlainProduct = 100;

class PlainKernel final : public Kernel {
 public:
  PlainKernel(const ConvLayer& layer, const ConvWeights& weights)
      : layer_(layer),
        before_(*RectifierOf(layer.fusion.before())),
        after_(LoopActivation(layer.fusion.after())),
        bias_(weights.bias) {
    const Tensor rounded = Convert(weights.weight, layer.precision);
    // It may be a view, which would keep the whole record.
    weights_ = Tensor::CopyOf(rounded.spec(), rounded.bytes().data());
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& x = inputs.at("x");
    const Tensor* residual = inputs.Find("residual");
    Tensor& y = outputs.at("y");
    const WindowGrid grid = WindowGrid::Of(layer_.slides, Last(x.shape()), Last(y.shape()));
    const int64_t channels = layer_.groups * layer_.outputs;
    const int64_t elements = y.elements() / grid.samples;
    const int64_t length = y.shape().back();
    const auto compute = [&](int64_t sample, Interval run) {
      const float* image = x.values<float>().data() + sample * grid.sample_elements();
      float* to = y.mutable_values<float>().data() + sample * elements;
      for (int64_t i = run.begin; i < run.end; ++i) {
        const int64_t last =
            layer_.channels_first ? i % length * (elements / length) + i / length : i;
        const int64_t uncut = last + layer_.skipped;
        const float sum = Sum(grid, image, uncut / channels, uncut % channels);
        to[i] = residual != nullptr ? sum + residual->values<float>()[sample * elements + i] : sum;
      }
      Activate(after_, to + run.begin, to + run.begin, run.size());
    };
    return ShareStretches(grid.samples, elements, kWorkPerPlainProduct * layer_.depth(), context,
                          compute);
  }

 private:
  // The shape with its channels last. Only a sequence is ever channels-first.
  Shape Last(Shape shape) const {
    if (layer_.channels_first) std::swap(shape[1], shape[2]);
    return shape;
  }

  // With the bias. `x` is one sample.
  float Sum(WindowGrid grid, const float* x, int64_t pixel, int64_t output) const {
    const int64_t first_input = output / layer_.outputs * layer_.inputs;
    const int64_t step = layer_.channels_first ? grid.columns.size : 1;
    if (layer_.channels_first) grid.channels = 1;
    double sum = bias_[output];
    for (int64_t tap = 0; tap < layer_.taps(); ++tap) {
      const float* cell =
          CellUnder(grid, x, pixel / grid.columns.windows, pixel % grid.columns.windows, tap);
      if (cell == nullptr && !layer_.pads_with_zeros) continue;
      for (int64_t input = 0; input < layer_.inputs; ++input) {
        const double value = cell != nullptr ? Before(cell[(first_input + input) * step]) : 0;
        sum += value * WeightAt((output * layer_.inputs + input) * layer_.taps() + tap);
      }
    }
    return static_cast<float>(sum);
  }

  float Before(float value) const {
    if (value < 0) return before_.slope == 0 ? 0 : value * before_.slope;
    return value;
  }

  double WeightAt(int64_t index) const {
    return LoadElement(layer_.precision, &weights_.bytes()[index * ElementSize(layer_.precision)]);
  }

  const ConvLayer layer_;
  const Rectifier before_;
  const Activation after_;
  Tensor weights_;
  const std::vector<float> bias_;
};

}  // namespace

std::unique_ptr<Kernel> PreparePlainConv(const ConvLayer& layer, const ConvWeights& weights) {
  return std::make_unique<PlainKernel>(layer, weights);
}

}  // namespace kiln
