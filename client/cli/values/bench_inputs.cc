#include "client/cli/values/bench_inputs.h"

#include <algorithm>
#include <map>
#include <random>
#include <string_view>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/values/elements.h"
#include "client/cli/values/signatures.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"
#include "core/tensor/convert.h"
#include "kiln/tensors.h"

namespace kiln {
namespace {

// The sizes that have been chosen, by name.
struct ChosenSizes {
  std::map<std::string, Shape> inputs;
  std::map<std::string, int64_t> axes;
};

std::string AxisName(const v1::TensorInfo& input, int axis) {
  if (axis < input.axes_size() && !input.axes(axis).empty()) return input.axes(axis);
  return axis == 0 ? "batch" : "";
}

absl::Status ChooseSize(const v1::DescribeResponse::Signature& signature, std::string_view text,
                        ChosenSizes& chosen) {
  const size_t equals = text.rfind('=');
  const std::string name(text.substr(0, equals));
  Shape shape;
  for (const std::string_view part : absl::StrSplit(text.substr(equals + 1), ',')) {
    if (equals == std::string_view::npos || !absl::SimpleAtoi(part, &shape.emplace_back()) ||
        shape.back() < 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "expected AXIS=N or INPUT=N,N,... with sizes above 0, but got ", Quoted(text)));
    }
  }
  std::vector<std::string> names;
  for (const v1::TensorInfo& input : signature.inputs()) {
    if (input.name() == name) {
      chosen.inputs[name] = shape;
      return absl::OkStatus();
    }
    names.push_back(input.name());
    for (int axis = 0; axis < input.shape_size(); ++axis) {
      const std::string each = AxisName(input, axis);
      if (input.shape(axis) != kUnknownSize || each.empty()) continue;
      if (std::ranges::find(names, each) == names.end()) names.push_back(each);
    }
  }
  if (std::ranges::find(names, name) == names.end()) {
    const std::vector<std::string_view> known(names.begin(), names.end());
    return absl::InvalidArgumentError(absl::StrCat("there is no input or open axis ", Quoted(name),
                                                   Suggestion(name, known), "; there are ",
                                                   ListNames(known)));
  }
  if (shape.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat("the axis ", Quoted(name), " takes one size"));
  }
  chosen.axes[name] = shape.front();
  return absl::OkStatus();
}

// The first that has `outputs`, and takes what is given and sized. Without one, the nearest, so
// that its refusal says what there is.
v1::DescribeResponse::Signature ChooseSignature(const v1::DescribeResponse& model,
                                                const std::vector<v1::Tensor>& given,
                                                const std::vector<std::string>& sizes,
                                                const std::vector<std::string>& outputs) {
  const auto has = [](const auto& tensors, std::string_view name) {
    return std::ranges::any_of(tensors, [&](const auto& each) { return each.name() == name; });
  };
  const auto fit = [&](const v1::DescribeResponse::Signature& signature) {
    ChosenSizes ignored;
    const auto gives = [&](const std::string& name) { return has(signature.outputs(), name); };
    const auto takes = [&](const v1::Tensor& each) { return has(signature.inputs(), each.name()); };
    const auto sized = [&](const std::string& text) {
      return ChooseSize(signature, text, ignored).ok();
    };
    return std::tuple(std::ranges::all_of(outputs, gives), std::ranges::count_if(given, takes),
                      std::ranges::count_if(sizes, sized));
  };
  const std::vector<v1::DescribeResponse::Signature> signatures = SignaturesOf(model);
  return *std::ranges::max_element(signatures, {}, fit);
}

// A value that any model accepts and that lets it skip no work: nothing is masked, and a token is
// neither 0 nor 1, which are the usual ids of padding.
int PlainValue(std::string_view name, DType dtype) {
  const auto has = [&](std::string_view word) { return absl::StrContainsIgnoreCase(name, word); };
  if (has("pad") || has("mask_attn") || has("type") || has("segment")) return 0;
  if (has("keep") || has("attention")) return 1;
  // Burn's masks are BOOL and say what to hide. A tokenizer's are integers and say what to keep.
  if (dtype == DType::kBool) return 0;
  return has("mask") ? 1 : 2;
}

absl::StatusOr<v1::Tensor> MakeUp(const v1::TensorInfo& input, const Shape& shape) {
  constexpr size_t kMaxBytes = size_t{1} << 30;
  const TensorSpec spec{DTypeFromNumber(input.dtype()).value_or(DType::kFp32), shape};
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, spec.CheckedBytes());
  if (bytes > kMaxBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(spec, " would take more than 1 GiB"));
  }
  Tensor tensor = Tensor::Allocate(spec);
  const bool is_float = IsFloat(spec.dtype);
  const int plain = PlainValue(input.name(), spec.dtype);
  // The ends of a quantized tensor's range must be in order.
  const double offset = input.name().ends_with("_min")   ? -2
                        : input.name().ends_with("_max") ? 2
                                                         : 0;
  std::minstd_rand random;
  std::uniform_real_distribution<double> uniform(offset - 1, offset + 1);
  for (size_t at = 0; at < bytes; at += ElementSize(spec.dtype)) {
    ABSL_RETURN_IF_ERROR(StoreNumber(spec.dtype, is_float ? uniform(random) : plain,
                                     tensor.mutable_bytes().data() + at));
  }
  return ViewTensor(input.name(), input.dtype(), {shape.begin(), shape.end()}, tensor.bytes(),
                    tensor.buffer());
}

}  // namespace

absl::StatusOr<std::vector<v1::Tensor>> MakeBenchInputs(const v1::DescribeResponse& model,
                                                        std::vector<v1::Tensor> given,
                                                        const std::vector<std::string>& sizes,
                                                        const std::vector<std::string>& outputs,
                                                        int64_t length) {
  const v1::DescribeResponse::Signature signature = ChooseSignature(model, given, sizes, outputs);
  ChosenSizes chosen;
  for (const std::string& text : sizes) {
    ABSL_RETURN_IF_ERROR(About("--size", ChooseSize(signature, text, chosen)));
  }
  for (const v1::Tensor& tensor : given) {
    chosen.inputs[tensor.name()] = Shape(tensor.shape().begin(), tensor.shape().end());
  }
  for (const v1::TensorInfo& input : signature.inputs()) {
    const auto found = chosen.inputs.find(input.name());
    if (found == chosen.inputs.end() || found->second.size() != input.shape_size()) continue;
    for (int axis = 0; axis < input.shape_size(); ++axis) {
      const std::string name = AxisName(input, axis);
      if (input.shape(axis) != kUnknownSize) continue;
      // Axes without names follow the same axis of another input, as a mask does its tokens.
      chosen.axes.emplace(name.empty() ? absl::StrCat("#", axis) : name, found->second[axis]);
    }
  }

  for (const v1::TensorInfo& input : signature.inputs()) {
    const auto is_it = [&](const v1::Tensor& tensor) { return tensor.name() == input.name(); };
    if (std::ranges::any_of(given, is_it)) continue;
    if (input.has_fallback() && !chosen.inputs.contains(input.name())) continue;
    Shape shape(input.shape().begin(), input.shape().end());
    for (int axis = 0; axis < input.shape_size(); ++axis) {
      if (shape[axis] != kUnknownSize) continue;
      const std::string name = AxisName(input, axis);
      const auto found = chosen.axes.find(name.empty() ? absl::StrCat("#", axis) : name);
      shape[axis] = found != chosen.axes.end() ? found->second : name == "batch" ? 1 : length;
    }
    if (chosen.inputs.contains(input.name())) shape = chosen.inputs[input.name()];
    absl::StatusOr<v1::Tensor> tensor = MakeUp(input, shape);
    if (!tensor.ok()) return About(Printable(input.name()), tensor.status());
    given.push_back(*std::move(tensor));
  }
  return given;
}

}  // namespace kiln
