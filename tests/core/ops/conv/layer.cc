#include "tests/core/ops/conv/layer.h"

#include "absl/strings/str_cat.h"
#include "tests/support/ops.h"

namespace kiln::test {

std::string Layer::Op() const {
  return absl::StrCat("conv_transpose1d { stride: ", stride, " dilation: ", dilation,
                      " padding: ", padding, " padding_out: ", padding_out, " groups: ", groups,
                      " }");
}

std::string Layer::Describe() const {
  return absl::StrCat(Op(), " x ", FormatShape(Shape{batch, groups * inputs, frames}), " weight ",
                      FormatShape(Shape{groups * inputs, outputs, taps}));
}

NamedTensors Layer::Tensors(DType x, DType weights) const {
  return {{"x", RandomTensor(x, {batch, groups * inputs, frames}, 1)},
          {"weight", RandomTensor(weights, {groups * inputs, outputs, taps}, 2)},
          {"bias", RandomTensor(weights, {groups * outputs}, 3)}};
}

std::vector<double> Layer::Reference(const NamedTensors& tensors) const {
  const std::vector<double> x = Doubles(tensors.at("x"));
  const std::vector<double> weight = Doubles(tensors.at("weight"));
  const std::vector<double> bias = tensors.contains("bias") ? Doubles(tensors.at("bias"))
                                                            : std::vector<double>(groups * outputs);
  const int64_t size = length();
  std::vector<double> y;
  for (int64_t n = 0; n < batch; ++n) {
    for (int64_t o = 0; o < groups * outputs; ++o) {
      y.insert(y.end(), size, bias[o]);
      double* sums = y.data() + y.size() - size;
      for (int64_t c = o / outputs * inputs; c < (o / outputs + 1) * inputs; ++c) {
        const double* row = x.data() + (n * groups * inputs + c) * frames;
        const double* filter = weight.data() + (c * outputs + o % outputs) * taps;
        for (int64_t i = 0; i < frames; ++i) {
          for (int64_t k = 0; k < taps; ++k) {
            const int64_t at = i * stride + k * dilation - padding;
            if (at >= 0 && at < size) sums[at] += row[i] * filter[k];
          }
        }
      }
    }
  }
  return y;
}

}  // namespace kiln::test
