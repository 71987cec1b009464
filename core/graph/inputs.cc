#include "core/graph/inputs.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

static_assert(kUnknownSize == -1);

TensorSpec SpecOf(const v1::TensorInfo& input) {
  return {static_cast<DType>(input.dtype()), {input.shape().begin(), input.shape().end()}};
}

struct Axis {
  int64_t size;
  std::string_view input;
};

absl::Status CheckInput(const v1::TensorInfo& input, const TensorSpec& sent, Named<Axis>& axes) {
  const TensorSpec declared = SpecOf(input);
  if (sent.dtype != declared.dtype || !std::ranges::equal(sent.shape, declared.shape, SizesMatch)) {
    return absl::InvalidArgumentError(
        absl::StrCat("input ", Quoted(input.name()), " must be ", declared, ", but is ", sent));
  }
  for (int i = 0; i < input.axes_size(); ++i) {
    if (input.axes(i).empty() || sent.shape[i] == kUnknownSize) continue;
    const Axis* axis = axes.Find(input.axes(i));
    if (axis == nullptr) {
      axes.Add(input.axes(i), {sent.shape[i], input.name()});
    } else if (axis->size != sent.shape[i]) {
      return absl::InvalidArgumentError(absl::StrCat(
          "axis ", Quoted(input.axes(i)), " has size ", axis->size, " in input ",
          Quoted(axis->input), ", but ", sent.shape[i], " in input ", Quoted(input.name())));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorSpec> DeclaredSpec(const v1::TensorInfo& input) {
  if (!DTypeFromNumber(input.dtype())) return absl::InvalidArgumentError("it needs a dtype");
  if (!input.axes().empty() && input.axes_size() != input.shape_size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it names ", input.axes_size(), " axes, but its shape has ", input.shape_size()));
  }
  TensorSpec known = SpecOf(input);
  std::ranges::replace(known.shape, kUnknownSize, 1);
  ABSL_RETURN_IF_ERROR(known.CheckedBytes().status());
  return SpecOf(input);
}

absl::StatusOr<std::vector<int>> MatchInputs(const v1::Manifest& manifest, const NamedSpecs& sent) {
  const auto& inputs = manifest.input();
  std::vector<int> positions(inputs.size(), -1);
  Named<Axis> axes;
  for (size_t position = 0; position < sent.size(); ++position) {
    const auto& [name, spec] = sent[position];
    const auto input = std::ranges::find(inputs, name, &v1::TensorInfo::name);
    if (input == inputs.end()) {
      std::vector<std::string_view> names;
      for (const v1::TensorInfo& declared : inputs) names.push_back(declared.name());
      return absl::InvalidArgumentError(
          absl::StrCat("unknown input ", Quoted(name), "; the model takes ", ListNames(names)));
    }
    if (std::exchange(positions[input - inputs.begin()], position) >= 0) {
      return absl::InvalidArgumentError(absl::StrCat("input ", Quoted(name), " is sent twice"));
    }
    ABSL_RETURN_IF_ERROR(CheckInput(*input, spec, axes));
  }
  for (int i = 0; i < inputs.size(); ++i) {
    if (positions[i] < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("input ", Quoted(inputs[i].name()), " is missing"));
    }
  }
  return positions;
}

}  // namespace kiln
