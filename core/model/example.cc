#include "core/model/example.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors/quote.h"
#include "core/graph/attributes.h"
#include "core/graph/inputs.h"
#include "core/ops/registry.h"
#include "core/ops/size_expression.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

template <typename List>
bool HasNamed(const List& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const auto& each) { return each.name() == name; });
}

// A name that is both an input's and an output's means the input.
bool IsExpected(const RecordTensor& tensor, const v1::Manifest& manifest) {
  return !HasNamed(manifest.input(), tensor.path) && !IsIgnoredInput(manifest, tensor.path);
}

// The largest error that rounding in this type explains, as a fraction of the largest expected
// value.
double ToleranceOf(DType dtype) {
  if (dtype == DType::kFp16) return 1e-2;
  if (dtype == DType::kBf16) return 5e-2;
  return dtype == DType::kInt8 ? 1e-1 : 1e-4;
}

double ToleranceOf(const v1::Manifest& manifest) {
  double tolerance = 0;
  const auto allow = [&](v1::DataType type) {
    tolerance = std::max(tolerance, ToleranceOf(DTypeFromNumber(type).value_or(DType::kFp32)));
  };
  allow(manifest.precision());
  for (const v1::Manifest::Node& node : manifest.node()) {
    if (IsLayer(node.op())) allow(FusionOf(node.op()).precision());
    if (DefinitionOf(node.op()).quantizes) allow(v1::INT8);
  }
  for (const v1::TensorInfo& input : manifest.input()) {
    if (input.dtype() != v1::INT8) allow(input.dtype());
  }
  return tolerance;
}

double ElementAt(const Tensor& tensor, int64_t index) {
  return LoadElement(tensor.dtype(), tensor.bytes().data() + index * ElementSize(tensor.dtype()));
}

double LargestFinite(const Tensor& tensor) {
  double largest = 0;
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    const double magnitude = std::abs(ElementAt(tensor, i));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

Shape IndexIn(const Shape& shape, int64_t offset) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
    index[axis] = offset % shape[axis];
  }
  return index;
}

double AllowedError(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (!IsFloat(actual.dtype())) return 0;
  tolerance = std::max({tolerance, ToleranceOf(actual.dtype()), ToleranceOf(expected.dtype())});
  const double largest = LargestFinite(expected);
  // An output near 0 may be the difference of larger numbers, and have their rounding errors.
  return std::max(tolerance * largest, std::min(1e-5, 1e-2 * largest));
}

absl::Status CompareOutput(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape() || IsFloat(actual.dtype()) != IsFloat(expected.dtype())) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is ", actual.spec(), ", but the example has ", expected.spec()));
  }
  int64_t worst = 0;
  double worst_error = 0;
  for (int64_t i = 0; i < actual.elements(); ++i) {
    const double got = ElementAt(actual, i);
    const double wanted = ElementAt(expected, i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    const double error = std::isnan(got - wanted) ? INFINITY : std::abs(got - wanted);
    if (error > worst_error) {
      worst = i;
      worst_error = error;
    }
  }
  const double allowed = AllowedError(actual, expected, tolerance);
  if (worst_error <= allowed) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "it is off by %.3g, where %.3g is allowed: at %s it is %.7g, but the example has %.7g",
      worst_error, allowed, FormatShape(IndexIn(actual.shape(), worst)), ElementAt(actual, worst),
      ElementAt(expected, worst)));
}

absl::Status CheckExampleNames(const Record& example, const v1::Manifest& manifest) {
  std::vector<std::string_view> names;
  for (const v1::TensorInfo& input : manifest.input()) names.push_back(input.name());
  for (const v1::Manifest::Output& output : manifest.output()) names.push_back(output.name());
  for (const RecordTensor& tensor : example.tensors()) {
    if (std::ranges::count(names, tensor.path) > 0 || IsIgnoredInput(manifest, tensor.path))
      continue;
    return absl::InvalidArgumentError(absl::StrCat("it has ", Quoted(tensor.path),
                                                   ", but the model's inputs and outputs are ",
                                                   ListNames(names)));
  }
  // A draft needs every output, since an output that is not compared could hide a wrong guess.
  for (size_t i = 0; manifest.draft() && i < names.size(); ++i) {
    const bool optional = i < manifest.input_size() && manifest.input(i).has_fallback();
    if (optional || example.Find(names[i]) != nullptr) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "it lacks the ", i < manifest.input_size() ? "input " : "output ", Quoted(names[i])));
  }
  const auto proves = [&](const RecordTensor& tensor) {
    return IsExpected(tensor, manifest) && tensor.tensor.elements() > 0 &&
           (!manifest.draft() || LargestFinite(tensor.tensor) > 0);
  };
  if (std::ranges::any_of(example.tensors(), proves)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      manifest.draft() ? "its outputs have no finite value but 0, so they prove nothing of a draft"
                       : "it has no output with any elements, so it proves nothing");
}

// The example's tensor for `input`, completed as a request's would be.
Tensor ExampleInput(const Record& example, const v1::TensorInfo& input) {
  const RecordTensor* own = example.Find(input.name());
  const Tensor& given = (own != nullptr ? own : example.Find(input.fallback().like()))->tensor;
  const bool zeros = own == nullptr && input.fallback().zeros();
  const bool widens = NeedsWidening(input, given.dtype());
  if (!zeros && !widens) return given;
  Tensor tensor = Tensor::Allocate({widens ? DType::kInt64 : given.dtype(), given.shape()});
  if (zeros) {
    std::ranges::fill(tensor.mutable_bytes(), std::byte{0});
  } else {
    for (int64_t i = 0; int64_t& value : tensor.mutable_values<int64_t>()) {
      value = static_cast<int64_t>(ElementAt(given, i++));
    }
  }
  return tensor;
}

absl::StatusOr<NamedTensors> ExampleInputs(const Record& example, const v1::Manifest& declared) {
  for (const v1::TensorInfo& input : declared.input()) {
    if (input.has_fallback() || example.Find(input.name()) != nullptr) continue;
    return absl::InvalidArgumentError(absl::StrCat("it lacks the input ", Quoted(input.name())));
  }
  NamedTensors inputs;
  for (const v1::TensorInfo& input : declared.input()) {
    inputs.Add(input.name(), ExampleInput(example, input));
  }
  return inputs;
}

}  // namespace

absl::StatusOr<std::vector<ExampleRun>> ExampleRuns(const Record& example,
                                                    const Signatures& signatures) {
  if (example.format() != RecordFormat::kSafetensors) {
    return absl::InvalidArgumentError(
        absl::StrCat("it must be safetensors, but is ", Name(example.format())));
  }
  const v1::Manifest& manifest = signatures.all().front()->manifest();
  ABSL_RETURN_IF_ERROR(CheckExampleNames(example, manifest));
  std::vector<ExampleRun> runs;
  // For each expected output: OK once a run gives it, and until then why the first one could not.
  std::map<std::string_view, absl::Status> given;
  for (const auto& graph : signatures.all()) {
    absl::StatusOr<NamedTensors> inputs = ExampleInputs(example, graph->declared());
    // Inputs that suit their own signatures may not suit one together: 2 texts and 3 photos, say.
    const absl::Status fits =
        inputs.ok() ? MatchInputs(graph->declared(), SpecsOf(*inputs)).status() : inputs.status();
    bool proves = false;
    for (const auto& output : graph->outputs()) {
      const RecordTensor* tensor = example.Find(output.name);
      if (tensor == nullptr || !IsExpected(*tensor, manifest)) continue;
      proves = true;
      if (fits.ok() || !given.contains(output.name)) given[output.name] = fits;
    }
    if (proves && fits.ok()) runs.push_back({graph.get(), *std::move(inputs)});
  }
  for (const auto& [name, status] : given) ABSL_RETURN_IF_ERROR(status);
  return runs;
}

absl::Status CheckExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                 const NamedTensors& outputs) {
  const double tolerance = ToleranceOf(manifest);
  for (const RecordTensor& tensor : example.tensors()) {
    if (!IsExpected(tensor, manifest) || !outputs.contains(tensor.path)) continue;
    ABSL_RETURN_IF_ERROR(About("output " + Quoted(tensor.path),
                               CompareOutput(outputs.at(tensor.path), tensor.tensor, tolerance)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Record> WithExampleOutputs(const Record& example, const v1::Manifest& manifest,
                                          const NamedTensors& outputs) {
  std::vector<RecordTensor> tensors(example.tensors().begin(), example.tensors().end());
  for (RecordTensor& tensor : tensors) {
    if (IsExpected(tensor, manifest)) tensor.tensor = outputs.at(tensor.path);
  }
  return MakeRecord(std::move(tensors), example.metadata());
}

}  // namespace kiln
