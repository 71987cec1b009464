// quantized_batch_norm: TensorFlow's QuantizedBatchNormWithGlobalNormalization.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/ops/quantized/batch_norm_kernels.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

using Attributes = v1::QuantizedBatchNorm;

struct Weight {
  std::string_view name;
  RangeNames range;
};
constexpr Weight kMean = {"m", {"m_min", "m_max"}};
constexpr Weight kVariance = {"v", {"v_min", "v_max"}};
constexpr Weight kBeta = {"beta", {"beta_min", "beta_max"}};
constexpr Weight kGamma = {"gamma", {"gamma_min", "gamma_max"}};
constexpr std::array kWeights = {kMean, kVariance, kBeta, kGamma};
constexpr RangeNames kOutputRange = {"output_min", "output_max"};

bool IsTensorFlow(const Attributes& attributes) {
  return attributes.mode() == Attributes::TENSORFLOW;
}

DType OutType(const Attributes& attributes) {
  return CodeType(attributes.out_type(), DType::kInt32);
}

std::optional<Range> OutputRange(const Attributes& attributes) {
  if (!attributes.has_output_min()) return std::nullopt;
  return Range{attributes.output_min(), attributes.output_max()};
}

// Whether TensorFlow could place an op so named on a CPU: "CPU", "/cpu:0", "/device:CPU:*",
// "/job:localhost/replica:0/task:0/device:CPU:0", or a name that leaves the device open.
bool NamesTheCpu(std::string_view device_name) {
  const std::string lowered = absl::AsciiStrToLower(device_name);
  for (std::string_view part : absl::StrSplit(lowered, '/', absl::SkipEmpty())) {
    if (part.starts_with("job:")) continue;
    absl::ConsumePrefix(&part, "device:");
    if (part == "cpu") continue;
    const auto [kind, index] = std::pair<std::string_view, std::string_view>(
        absl::StrSplit(part, absl::MaxSplits(':', 1)));
    const bool numbered = !index.empty() && std::ranges::all_of(index, absl::ascii_isdigit);
    if (kind != "cpu" && kind != "replica" && kind != "task") return false;
    if (!numbered && index != "*") return false;
  }
  return true;
}

absl::Status CheckAttributes(const Attributes& attributes) {
  if (!NamesTheCpu(attributes.target_device_name())) {
    return absl::UnimplementedError(absl::StrCat("target_device_name is ",
                                                 Quoted(attributes.target_device_name()),
                                                 ", but Kiln runs only on the CPU"));
  }
  if (!attributes.has_variance_epsilon()) {
    return absl::InvalidArgumentError("the attribute variance_epsilon is required");
  }
  if (!std::isfinite(attributes.variance_epsilon())) {
    return absl::InvalidArgumentError(
        absl::StrCat("variance_epsilon must be finite, not ", attributes.variance_epsilon()));
  }
  if (!attributes.has_scale_after_normalization()) {
    return absl::InvalidArgumentError("the attribute scale_after_normalization is required");
  }
  ABSL_RETURN_IF_ERROR(
      CheckBothOrNeither(attributes.has_output_min(), attributes.has_output_max(), kOutputRange));
  if (IsTensorFlow(attributes) && OutType(attributes) != DType::kInt32) {
    return absl::InvalidArgumentError(absl::StrCat("mode TENSORFLOW gives only QINT32, not ",
                                                   v1::QuantizedType_Name(attributes.out_type())));
  }
  const std::optional<Range> range = OutputRange(attributes);
  if (!range) return absl::OkStatus();
  if (IsTensorFlow(attributes)) {
    return absl::InvalidArgumentError(
        "output_min and output_max need mode ACCURATE; TENSORFLOW has a fixed range");
  }
  return CheckRange(*range, OutType(attributes), kOutputRange);
}

absl::Status CheckInput(const TensorSpec& t, const Attributes& attributes) {
  if (IsTensorFlow(attributes) && t.dtype != DType::kUint8) {
    return absl::InvalidArgumentError(
        absl::StrCat("in mode TENSORFLOW t must be UINT8, not ", t.dtype));
  }
  if (t.dtype != DType::kUint8 && t.dtype != DType::kInt8) {
    return absl::InvalidArgumentError(absl::StrCat("t must be UINT8 or INT8, not ", t.dtype));
  }
  if (t.rank() != 4) {
    return absl::InvalidArgumentError(
        absl::StrCat("t must have rank 4, as [N, H, W, C], not ", FormatShape(t.shape)));
  }
  return absl::OkStatus();
}

// The number of channels, which is kUnknownSize only if no tensor tells it.
absl::StatusOr<int64_t> CheckWeights(const NamedSpecs& tensors) {
  const TensorSpec& t = tensors.at("t");
  int64_t depth = t.shape.back();
  std::string_view source = "t";
  for (const auto& [name, range] : kWeights) {
    const TensorSpec& weight = tensors.at(name);
    if (weight.dtype != t.dtype) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " must be ", t.dtype, " as t is, not ", weight.dtype));
    }
    if (weight.rank() != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " must have rank 1, not the shape ", FormatShape(weight.shape)));
    }
    if (!SizesMatch(weight.shape[0], depth)) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " has ", weight.shape[0], " elements, but the last axis of ", source,
                       " ", FormatShape(tensors.at(source).shape), " has ", depth));
    }
    if (depth == kUnknownSize) {
      depth = weight.shape[0];
      source = name;
    }
    ABSL_RETURN_IF_ERROR(CheckRangeSpecs(tensors, range));
  }
  return depth;
}

Ports ListPorts(const v1::Op& /*op*/) {
  Ports ports = {{"t"}, {kInputRange.min}, {kInputRange.max}};
  for (const Weight& weight : kWeights) {
    for (const std::string_view name : {weight.name, weight.range.min, weight.range.max}) {
      ports.push_back({.name = name, .weight = true});
    }
  }
  return ports;
}

absl::StatusOr<Outline> Infer(const v1::Op& op, const NamedSpecs& tensors, const OpLimits& limits) {
  const Attributes& attributes = op.quantized_batch_norm();
  ABSL_RETURN_IF_ERROR(CheckAttributes(attributes));
  ABSL_RETURN_IF_ERROR(CheckInput(tensors.at("t"), attributes));
  ABSL_RETURN_IF_ERROR(CheckRangeSpecs(tensors, kInputRange));
  ABSL_ASSIGN_OR_RETURN(const int64_t depth, CheckWeights(tensors));
  if (depth > limits.normalized_length) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "t has ", depth, " channels, but --max-normalized-length is ", limits.normalized_length));
  }

  TensorSpec result{OutType(attributes), tensors.at("t").shape};
  result.shape.back() = depth;
  Outline outline{ResultSpecs(std::move(result))};
  const auto outline_memory =
      IsTensorFlow(attributes) ? OutlineFixedPointMemory : OutlineAccurateMemory;
  outline_memory(std::max<int64_t>(depth, 0), outline);
  return outline;
}

absl::StatusOr<QuantizedVector> ReadWeight(const NamedTensors& weights, const Weight& weight) {
  const Tensor& codes = weights.at(weight.name);
  ABSL_ASSIGN_OR_RETURN(const Range range, ReadRange(weights, codes.dtype(), weight.range));
  return QuantizedVector{codes.values<uint8_t>(), codes.dtype(), Grid(range, codes.dtype())};
}

absl::Status CheckVariance(const QuantizedWeights& weights, const Attributes& attributes) {
  for (int64_t channel = 0; channel < weights.depth(); ++channel) {
    double variance = weights.variance[channel];
    if (IsTensorFlow(attributes)) variance = static_cast<float>(variance);
    if (variance + weights.epsilon > 0) continue;
    return absl::InvalidArgumentError(absl::StrCat("variance plus epsilon must be above 0, but v[",
                                                   channel, "] stands for ", variance,
                                                   " and variance_epsilon is ", weights.epsilon));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const v1::Op& op, const NamedTensors& tensors,
                                                Context& /*context*/) {
  const Attributes& attributes = op.quantized_batch_norm();
  ABSL_ASSIGN_OR_RETURN(const QuantizedVector mean, ReadWeight(tensors, kMean));
  ABSL_ASSIGN_OR_RETURN(const QuantizedVector variance, ReadWeight(tensors, kVariance));
  ABSL_ASSIGN_OR_RETURN(const QuantizedVector beta, ReadWeight(tensors, kBeta));
  ABSL_ASSIGN_OR_RETURN(const QuantizedVector gamma, ReadWeight(tensors, kGamma));
  QuantizedWeights weights{mean, variance, beta, std::nullopt, attributes.variance_epsilon()};
  if (attributes.scale_after_normalization()) weights.gamma = gamma;
  ABSL_RETURN_IF_ERROR(CheckVariance(weights, attributes));
  if (IsTensorFlow(attributes)) return MakeFixedPointKernel(weights);
  return MakeAccurateKernel(weights, OutputRange(attributes));
}

// One range serves the whole tensor, so no axis is kept apart.
const RegisteredOp kQuantizedBatchNorm(v1::Op::kQuantizedBatchNorm, {.ports = ListPorts,
                                                                     .infer = Infer,
                                                                     .prepare = Prepare,
                                                                     .axes = kMixesEveryAxis,
                                                                     .quantizes = true});

}  // namespace
}  // namespace kiln
