#include "tests/core/ops/conv/forms.h"

#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <numbers>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "core/ops/dnnl/precision.h"
#include "core/tensor/convert.h"

namespace kiln::test {
namespace {

double Activated(const std::string& kind, double x) {
  if (kind == "RELU") return std::max(x, 0.0);
  if (kind == "LEAKY_RELU") return x < 0 ? 0.25 * x : x;
  if (kind == "GELU") return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  if (kind == "SILU") return x / (1 + std::exp(-x));
  return kind == "TANH" ? std::tanh(x) : x;
}

std::string ActivationText(const char* field, const std::string& kind) {
  if (kind.empty()) return "";
  return absl::StrCat(field, " { kind: ", kind, kind == "LEAKY_RELU" ? " negative_slope: 0.25" : "",
                      " } ");
}

Tensor ChannelsLast(const Tensor& tensor) {
  Shape shape = tensor.shape();
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  Tensor moved = Tensor::Allocate({tensor.dtype(), shape});
  const int64_t count = tensor.elements();
  if (count == 0) return moved;
  const int64_t channels = shape.back();
  const int64_t pixels = count / shape[0] / channels;
  const size_t size = ElementSize(tensor.dtype());
  const std::byte* from = tensor.buffer().get();
  std::byte* to = moved.buffer().get();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at =
        (i / pixels / channels * pixels + i % pixels) * channels + i / pixels % channels;
    std::memcpy(to + at * size, from + i * size, size);
  }
  return moved;
}

double LargestFinite(const std::vector<double>& values) {
  double largest = 1e-30;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace

double Tolerance(DType dtype) {
  return 1e-5 + (dtype == DType::kBf16 ? 0x1p-8 : dtype == DType::kFp16 ? 0x1p-11 : 0);
}

Tensor ParseTensor(DType dtype, const std::string& text) {
  using Words = std::istream_iterator<double>;
  std::istringstream words(text);
  const Shape shape(Words{words}, Words{});
  words.clear();
  words.ignore();
  return MakeTensor(dtype, shape, std::vector<double>(Words{words}, Words{}));
}

int64_t Between(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

int64_t AnySize(int64_t small, int64_t large) {
  return Between(1, Between(0, 3) == 3 ? large : small);
}

testing::AssertionResult Form::Matches(OpRunner& runner, std::string op, NamedTensors tensors,
                                       const Shape& y, const PlainReference& reference) const {
  const std::string fusion =
      absl::StrCat(ActivationText("before", before), ActivationText("after", after),
                   residual ? "residual: true " : "", bf16 ? "precision: BF16 " : "");
  op.insert(op.size() - 1, absl::StrCat(channels_last ? " channels_last: true " : " ",
                                        fusion.empty() ? "" : "fusion { " + fusion + "} "));
  Tensor& x = tensors.at("x") = Convert(tensors.at("x"), dtype);
  std::string call = absl::StrCat(op, " of ", x.spec());
  if (tensors.contains("weight")) absl::StrAppend(&call, " by ", tensors.at("weight").spec());

  std::vector<double> activated = Doubles(x);
  for (double& value : activated) value = Activated(before, value);
  NamedTensors plain = tensors;
  plain.at("x") = MakeTensor(DType::kFp64, x.shape(), activated);
  if (channels_last) x = ChannelsLast(x);
  std::vector<double> values = reference(plain);
  // The errors are those of the sums, however small an activation makes the result. In BF16 each
  // product of two unit normals is off by about 2^-9.
  const bool rounds = bf16 && EffectivePrecision(DType::kBf16) == DType::kBf16;
  const double error = (rounds ? 0.03 : 1e-5) * std::max(1.0, LargestFinite(values));
  if (residual) {
    const Tensor added = RandomTensor(dtype, y, 4);
    std::ranges::transform(values, Doubles(added), values.begin(), std::plus<>());
    tensors.Add("residual", channels_last ? ChannelsLast(added) : added);
  }
  for (double& value : values) value = Activated(after, value);
  Tensor expected = MakeTensor(DType::kFp64, y, values);
  if (channels_last) expected = ChannelsLast(expected);

  const absl::StatusOr<NamedTensors> outputs = runner.Run(op, tensors);
  if (!outputs.ok()) return testing::AssertionFailure() << call << ": " << outputs.status();
  const Tensor& actual = outputs->at("y");
  if (actual.spec() != TensorSpec{dtype, expected.shape()}) {
    return testing::AssertionFailure() << call << " made " << absl::StrCat(actual.spec());
  }
  return IsClose(actual, Doubles(expected), Tolerance(dtype) + error / LargestFinite(values))
         << " for " << call;
}

Form AnyForm(OpRunner& runner, bool fused) {
  runner.threads = Between(1, 3);
  runner.in_place = Between(0, 1) == 1;
  Form form = {.channels_last = Between(0, 2) > 0,
               .dtype = *rc::gen::element(DType::kFp32, DType::kFp32, DType::kFp32, DType::kBf16,
                                          DType::kFp16)};
  if (!fused) return form;
  const std::vector<std::string> kinds = {"", "", "RELU", "LEAKY_RELU", "GELU", "SILU", "TANH"};
  form.before = *rc::gen::elementOf(kinds);
  form.after = *rc::gen::elementOf(kinds);
  form.residual = Between(0, 1) == 1;
  form.bf16 = Between(0, 2) == 2;
  return form;
}

}  // namespace kiln::test
