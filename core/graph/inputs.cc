#include "core/graph/inputs.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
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

absl::Status CheckDeclaredBounds(const v1::TensorInfo& input, const v1::AxisBounds& bounds) {
  if (bounds.axis().empty() || std::ranges::count(input.axes(), bounds.axis()) == 0) {
    return Invalid("it has bounds for the axis ", Quoted(bounds.axis()),
                   ", which is not among its `axes`");
  }
  const int64_t unit = bounds.has_multiple_of() ? bounds.multiple_of() : 1;
  if (bounds.min() >= 0 && unit >= 1 &&
      (!bounds.has_max() || (bounds.max() >= 0 && bounds.max() / unit * unit >= bounds.min()))) {
    return absl::OkStatus();
  }
  return Invalid("the bounds of axis ", Quoted(bounds.axis()),
                 " must allow some size, with a min of at least 0 and a multiple_of of at least 1");
}

absl::Status CheckBounds(const v1::TensorInfo& input, const v1::AxisBounds& bounds, int64_t size) {
  const auto refuse = [&](std::string_view rule, int64_t number) {
    return Invalid("axis ", Quoted(bounds.axis()), " of input ", Quoted(input.name()), " has size ",
                   size, ", but must be ", rule, number);
  };
  if (size < bounds.min()) return refuse("at least ", bounds.min());
  if (bounds.has_max() && size > bounds.max()) return refuse("at most ", bounds.max());
  if (bounds.has_multiple_of() && size % bounds.multiple_of() != 0) {
    return refuse("a multiple of ", bounds.multiple_of());
  }
  return absl::OkStatus();
}

absl::Status CheckInput(const v1::TensorInfo& input, const TensorSpec& sent, Named<Axis>& axes) {
  const TensorSpec declared = SpecOf(input);
  if (sent.dtype != declared.dtype || !std::ranges::equal(sent.shape, declared.shape, SizesMatch)) {
    return absl::InvalidArgumentError(
        absl::StrCat("input ", Quoted(input.name()), " must be ", declared, ", but is ", sent));
  }
  for (int i = 0; i < input.axes_size(); ++i) {
    if (input.axes(i).empty() || sent.shape[i] == kUnknownSize) continue;
    for (const v1::AxisBounds& bounds : input.bounds()) {
      if (bounds.axis() != input.axes(i)) continue;
      ABSL_RETURN_IF_ERROR(CheckBounds(input, bounds, sent.shape[i]));
    }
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
  for (const v1::AxisBounds& bounds : input.bounds()) {
    ABSL_RETURN_IF_ERROR(CheckDeclaredBounds(input, bounds));
  }
  TensorSpec known = SpecOf(input);
  std::ranges::replace(known.shape, kUnknownSize, 1);
  ABSL_RETURN_IF_ERROR(known.CheckedBytes().status());
  return SpecOf(input);
}

absl::Status CheckFallback(const v1::Manifest& manifest, const v1::TensorInfo& input) {
  if (!input.has_fallback()) return absl::OkStatus();
  const std::string& name = input.fallback().like();
  const auto like = std::ranges::find(manifest.input(), name, &v1::TensorInfo::name);
  if (like == manifest.input().end() || like->has_fallback()) {
    return Invalid("its fallback is like ", Quoted(name),
                   ", which must be an input that has no fallback");
  }
  if (like->dtype() == input.dtype() && std::ranges::equal(like->shape(), input.shape())) {
    return absl::OkStatus();
  }
  return Invalid("its fallback is like ", Quoted(name), ", which must have its type and shape");
}

absl::Status CheckIgnoredInputs(const v1::Manifest& manifest) {
  for (const std::string& name : manifest.ignored_input()) {
    if (name.empty() || std::ranges::count(manifest.input(), name, &v1::TensorInfo::name) > 0 ||
        std::ranges::count(manifest.output(), name, &v1::Manifest::Output::name) > 0) {
      return Invalid("ignored_input ", Quoted(name), " must be a name that no input or output has");
    }
  }
  return absl::OkStatus();
}

bool IsIgnoredInput(const v1::Manifest& manifest, std::string_view name) {
  return std::ranges::count(manifest.ignored_input(), name) > 0;
}

bool NeedsWidening(const v1::TensorInfo& input, DType sent) {
  return input.dtype() == v1::INT64 && sent == DType::kInt32;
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
