// A call of quantized_batch_norm for tests to vary, and its exact result in FP64.

#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/support/ops.h"

namespace kiln::test {

inline Tensor Scalar(double value) { return MakeTensor(DType::kFp32, {}, {value}); }

// Codes, and the range that gives them their meaning.
struct Quantized {
  double count() const { return std::exp2(8.0 * ElementSize(codes.dtype())); }
  double step() const { return (max - min) / (count() - 1); }
  // What the lowest code stands for.
  double base() const {
    const auto rounded_step = static_cast<float>(step());
    return min == max ? min : std::round(min / rounded_step) * rounded_step;
  }

  // As TensorFlow's MIN_FIRST decodes them, short of its last rounding to FP32.
  std::vector<double> Values() const {
    const double lowest = codes.dtype() == DType::kUint8 ? 0 : -count() / 2;
    const double origin = base();
    const double size = step();
    std::vector<double> values = Doubles(codes);
    for (double& value : values) value = origin + (value - lowest) * size;
    return values;
  }

  Tensor codes;
  float min = 0;
  float max = 0;
};

inline Quantized Result(const NamedTensors& outputs) {
  return {outputs.at("result"), outputs.at("result_min").values<float>()[0],
          outputs.at("result_max").values<float>()[0]};
}

struct BatchNormCall {
  // Random codes in ordinary ranges.
  explicit BatchNormCall(const Shape& shape, DType type = DType::kUint8, uint32_t seed = 1) {
    std::mt19937 random(seed);
    for (Quantized* part : parts()) {
      part->codes = Tensor::Allocate({type, part == &t ? shape : Shape{shape.back()}});
      for (uint8_t& code : part->codes.mutable_values<uint8_t>()) code = random();
    }
  }

  std::array<Quantized*, 5> parts() { return {&t, &m, &v, &beta, &gamma}; }

  std::string Op(std::string_view attributes = "") const {
    return absl::StrFormat(
        "quantized_batch_norm { variance_epsilon: %.9g scale_after_normalization: %v %s }", epsilon,
        scale, attributes);
  }

  NamedTensors Tensors() const {
    NamedTensors tensors;
    const auto add = [&](const Quantized& part, auto name, auto min_name, auto max_name) {
      tensors.Add(name, part.codes);
      tensors.Add(min_name, Scalar(part.min));
      tensors.Add(max_name, Scalar(part.max));
    };
    add(t, "t", "t_min", "t_max");
    add(m, "m", "m_min", "m_max");
    add(v, "v", "v_min", "v_max");
    add(beta, "beta", "beta_min", "beta_max");
    add(gamma, "gamma", "gamma_min", "gamma_max");
    return tensors;
  }

  absl::StatusOr<NamedTensors> Run(OpRunner& runner, std::string_view attributes = "") const {
    return runner.Run(Op(attributes), Tensors());
  }

  std::vector<double> Exact() const {
    const std::vector<double> means = m.Values();
    const std::vector<double> variances = v.Values();
    const std::vector<double> betas = beta.Values();
    const std::vector<double> gammas = gamma.Values();
    std::vector<double> values = t.Values();
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t c = i % means.size();
      const double normalized = (values[i] - means[c]) / std::sqrt(variances[c] + epsilon);
      values[i] = normalized * (scale ? gammas[c] : 1) + betas[c];
    }
    return values;
  }

  Quantized t{.min = -6, .max = 6};
  Quantized m{.min = -1, .max = 1};
  Quantized v{.min = 0.5, .max = 2};
  Quantized beta{.min = -1, .max = 1};
  Quantized gamma{.min = -1.5, .max = 1.5};
  float epsilon = 1e-3F;
  bool scale = true;
};

}  // namespace kiln::test
