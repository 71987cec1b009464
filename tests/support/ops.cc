#include "tests/support/ops.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <stdexcept>
#include <string>

#include "absl/status/status_macros.h"
#include "core/ops/dnnl/implementations.h"
#include "core/ops/module.h"
#include "core/tensor/convert.h"

namespace kiln::test {

v1::Op ParseOp(std::string_view text) {
  v1::Op op;
  if (!google::protobuf::TextFormat::ParseFromString(text, &op)) {
    throw std::invalid_argument(std::string(text));
  }
  return op;
}

absl::StatusOr<NamedTensors> OpRunner::Run(std::string_view op, const NamedTensors& tensors) {
  ABSL_ASSIGN_OR_RETURN(const auto module, Module::Create(ParseOp(op)));
  NamedSpecs specs;
  for (const auto& [name, tensor] : tensors) specs.Add(name, tensor.spec());
  ABSL_ASSIGN_OR_RETURN(const Outline outline, module->Infer(specs, limits));

  NamedTensors inputs = tensors;
  NamedTensors outputs;
  for (const auto& [name, spec] : outline.outputs) {
    ABSL_RETURN_IF_ERROR(spec.CheckedBytes().status());
    Tensor output = Tensor::Allocate(spec);
    std::ranges::fill(output.mutable_bytes(), std::byte{0xFF});
    outputs.Add(name, output);
  }
  if (Tensor* input = inputs.Find(outline.in_place);
      in_place && input != nullptr && input->spec() == outputs[0].value.spec()) {
    outputs[0].value = *input = Tensor::CopyOf(input->spec(), input->bytes().data());
  }
  Context context{buffers, primitives, threads, {}, proceed};
  ImplementationLog log;
  ABSL_RETURN_IF_ERROR(module->Run(inputs, outputs, context));
  for (const std::string& name : log.Take()) implementations.insert(name);
  warnings = std::move(context.warnings);
  return outputs;
}

Tensor MakeTensor(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor tensor = Tensor::Allocate({dtype, std::move(shape)});
  if (tensor.elements() != values.size()) throw std::invalid_argument("wrong number of values");
  std::byte* data = tensor.mutable_bytes().data();
  for (const double value : values) {
    if (IsFloat(dtype)) {
      StoreFloat(dtype, value, data);
    } else {
      const auto integer = static_cast<int64_t>(value);
      std::memcpy(data, &integer, ElementSize(dtype));
    }
    data += ElementSize(dtype);
  }
  return tensor;
}

Tensor RandomTensor(DType dtype, Shape shape, uint32_t seed, double mean, double deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(TensorSpec{dtype, shape}.elements());
  for (double& value : values) value = mean + deviation * normal(random);
  return MakeTensor(dtype, std::move(shape), values);
}

std::vector<double> Doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.elements());
  const std::byte* data = tensor.bytes().data();
  for (double& value : values) {
    value = LoadElement(tensor.dtype(), data);
    data += ElementSize(tensor.dtype());
  }
  return values;
}

testing::AssertionResult IsClose(const Tensor& actual, std::span<const double> expected,
                                 double tolerance) {
  const std::vector<double> values = Doubles(actual);
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << values.size() << " elements, not " << expected.size();
  }
  double largest = 0;
  for (const double value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i] || std::abs(values[i] - expected[i]) <= tolerance * largest ||
        (std::isnan(values[i]) && std::isnan(expected[i]))) {
      continue;
    }
    return testing::AssertionFailure() << "element " << i << " is " << values[i] << ", not within "
                                       << tolerance * largest << " of " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln::test
