#include "core/ops/norm/signature.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"

namespace kiln::norm {
namespace {

bool ShapesMatch(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, SizesMatch); }

bool IsStatistic(std::string_view name) { return name == "mean" || name == "variance"; }

// Which tensors go with which attributes.
absl::Status CheckPresence(const Attributes& norm, const NamedSpecs& tensors) {
  if (norm.backward() != tensors.contains("diff_y")) {
    return Invalid(norm.backward()
                       ? "diff_y is missing"
                       : "diff_y is sent, but prop_kind is not BACKWARD or BACKWARD_DATA");
  }
  for (const std::string_view name : {"gamma", "beta"}) {
    if (tensors.contains(name) && tensors.contains("scale_shift")) {
      return Invalid(name, " and scale_shift are both given, but scale_shift holds gamma and beta");
    }
  }
  const bool mean = tensors.contains("mean");
  const bool variance = tensors.contains("variance");
  if (!mean && !variance) {
    if (!norm.use_global_stats || norm.running) return absl::OkStatus();
    return Invalid("use_global_stats needs ", norm.centered ? "mean and " : "", "variance");
  }
  const std::string_view sent = mean ? "mean" : "variance";
  if (norm.running && (norm.use_global_stats || !norm.backward())) {
    return Invalid(sent,
                   " is sent, but only a backward prop_kind without use_global_stats reads it;",
                   " the global statistics are running_mean and running_var");
  }
  if (!norm.use_global_stats && !norm.backward()) {
    return Invalid(sent, " is sent, but a forward prop_kind reads it only with use_global_stats");
  }
  if (norm.centered && mean != variance) {
    return Invalid(sent, " is sent without ", mean ? "variance" : "mean");
  }
  return absl::OkStatus();
}

absl::Status CheckAgainstX(std::string_view name, const TensorSpec& spec, const TensorSpec& x,
                           const Layout& layout) {
  if (name == "diff_y") {
    if (spec.dtype == x.dtype && ShapesMatch(spec.shape, x.shape)) return absl::OkStatus();
    return Invalid("diff_y is ", spec, ", but x is ", x);
  }
  if (!IsFloat(spec.dtype))
    return Invalid(name, " is ", spec.dtype, ", but must have a float type");
  if (IsStatistic(name)) {
    if (ShapesMatch(spec.shape, layout.statistics)) return absl::OkStatus();
    return Invalid(name, " has shape ", FormatShape(spec.shape), ", but the statistics of x ",
                   FormatShape(x.shape), " have shape ", FormatShape(layout.statistics));
  }
  const int64_t channels = x.shape[layout.channel_axis];
  const Shape expected = name == "scale_shift" ? Shape{2, channels} : Shape{channels};
  if (ShapesMatch(spec.shape, expected)) return absl::OkStatus();
  if (spec.rank() != 1 || expected.size() != 1) {
    return Invalid(name, " has shape ", FormatShape(spec.shape), ", but x ", FormatShape(x.shape),
                   " needs ", FormatShape(expected));
  }
  const std::string axis = layout.channel_axis == x.rank() - 1
                               ? "the last axis"
                               : absl::StrCat("axis ", layout.channel_axis);
  return Invalid(name, " has ", spec.shape[0], " elements, but ", axis, " of x ",
                 FormatShape(x.shape), " has ", channels);
}

// They can each match x and still differ, if a manifest leaves its channels unknown.
absl::Status CheckWeightsAgree(const NamedSpecs& tensors) {
  const NamedSpecs::Entry* first = nullptr;
  for (const auto& entry : tensors) {
    if (entry.name == "x" || entry.name == "diff_y" || IsStatistic(entry.name)) continue;
    if (first == nullptr) first = &entry;
    if (!SizesMatch(entry.value.shape.back(), first->value.shape.back())) {
      return Invalid(entry.name, " has ", entry.value.shape.back(), " channels, but ", first->name,
                     " has ", first->value.shape.back());
    }
  }
  return absl::OkStatus();
}

NamedSpecs Outputs(const Attributes& norm, const NamedSpecs& tensors, const Layout& layout) {
  NamedSpecs outputs = {{norm.backward() ? "diff_x" : "y", tensors.at("x")}};
  if (norm.kind == Kind::kTraining) {
    if (norm.centered) outputs.Add("mean", {DType::kFp32, layout.statistics});
    outputs.Add("variance", {DType::kFp32, layout.statistics});
  }
  const auto add_gradient = [&](std::string_view weight, std::string_view gradient) {
    if (tensors.contains(weight)) outputs.Add(gradient, {DType::kFp32, tensors.at(weight).shape});
  };
  if (norm.kind == Kind::kBackward) {
    add_gradient("gamma", "diff_gamma");
    add_gradient("beta", "diff_beta");
    add_gradient("scale_shift", "diff_scale_shift");
  }
  return outputs;
}

// 0 while a size is unknown.
size_t Fp32Bytes(const TensorSpec& spec) {
  if (std::ranges::count(spec.shape, kUnknownSize) > 0) return 0;
  return static_cast<size_t>(spec.elements()) * sizeof(float);
}

}  // namespace

Ports PortsOf(const Attributes& norm) {
  Ports ports = {{"x"}};
  const auto add_weight = [&](std::string_view name, bool optional, std::string_view alias = {}) {
    ports.push_back({.name = name, .optional = optional, .weight = true, .alias = alias});
  };
  if (norm.takes_gamma) add_weight("gamma", !norm.running, "weight");
  if (norm.takes_beta) add_weight("beta", !norm.running, "bias");
  if (norm.running) {
    add_weight("running_mean", !norm.use_global_stats);
    add_weight("running_var", !norm.use_global_stats);
  } else if (norm.takes_beta) {
    ports.push_back(
        {.name = "scale_shift", .optional = true, .weight = true, .by_position = false});
  }
  if (norm.centered) ports.push_back({.name = "mean", .optional = true});
  ports.push_back({.name = "variance", .optional = true});
  ports.push_back({.name = "diff_y", .optional = true});
  return ports;
}

absl::Status CheckInput(const Attributes& norm, const TensorSpec& x, int rank) {
  if (!std::isfinite(norm.epsilon) || norm.epsilon < 0) {
    return Invalid("epsilon is ", norm.epsilon, ", but must be finite and not negative");
  }
  if (norm.variance_from_sqrt && norm.backward()) {
    return Invalid(
        "variance_from_sqrt, the default for a record of Burn 0.11, has no backward pass; set it "
        "to false for the gradients of the true variance");
  }
  if (!IsFloat(x.dtype) || x.dtype == DType::kFp64) {
    return Invalid("x is ", x.dtype, ", but must be FP32, BF16 or FP16");
  }
  if (x.rank() < rank) {
    return Invalid("x has shape ", FormatShape(x.shape), ", but needs at least ", rank,
                   rank == 1 ? " axis" : " axes");
  }
  return absl::OkStatus();
}

absl::StatusOr<Outline> Infer(const Attributes& norm, const NamedSpecs& tensors,
                              const Layout& layout) {
  ABSL_RETURN_IF_ERROR(CheckPresence(norm, tensors));
  const TensorSpec& x = tensors.at("x");
  Outline outline = {.outputs = Outputs(norm, tensors, layout),
                     .in_place = norm.backward() ? "diff_y" : "x"};
  for (const auto& [name, spec] : tensors) {
    if (name == "x") continue;
    ABSL_RETURN_IF_ERROR(CheckAgainstX(name, spec, x, layout));
    if (name == "diff_y") continue;
    // An FP32 copy of each. Running statistics are also folded into an Affine for each channel.
    (IsStatistic(name) ? outline.scratch_bytes : outline.prepared_bytes) += Fp32Bytes(spec);
    if (name == "running_var") outline.prepared_bytes += 3 * Fp32Bytes(spec);
  }
  ABSL_RETURN_IF_ERROR(CheckWeightsAgree(tensors));
  if (Fp32Bytes(x) > 0) {
    const Scratch scratch = layout.scratch(norm, x, x.shape[layout.channel_axis]);
    // The pool rounds a buffer up by at most a quarter.
    outline.scratch_bytes_per_thread = scratch.per_thread + scratch.per_thread / 4;
    outline.scratch_bytes += scratch.shared;
  }
  return outline;
}

}  // namespace kiln::norm
