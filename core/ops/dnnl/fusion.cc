#include "core/ops/dnnl/fusion.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

float SlopeOf(const v1::Activation& activation) {
  return activation.has_negative_slope() ? activation.negative_slope() : 0.01F;
}

}  // namespace

absl::Status CheckFusion(const v1::Fusion& fusion, bool takes_int8) {
  for (const auto& [name, activation] :
       {std::pair{"before", &fusion.before()}, {"after", &fusion.after()}}) {
    if (activation->has_negative_slope() && activation->kind() != v1::Activation::LEAKY_RELU) {
      return absl::InvalidArgumentError(
          absl::StrCat("fusion.", name, " has a negative_slope, which only LEAKY_RELU takes"));
    }
    if (!std::isfinite(SlopeOf(*activation))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "fusion.", name, ".negative_slope must be finite, but is ", SlopeOf(*activation)));
    }
  }
  const DType precision = RequestedPrecision(fusion);
  if (precision == DType::kFp32 || precision == DType::kBf16 ||
      (takes_int8 && precision == DType::kInt8)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("fusion.precision must be ",
                                                 takes_int8 ? "FP32, BF16 or INT8" : "FP32 or BF16",
                                                 ", but is ", precision));
}

absl::Status CheckResidual(const NamedSpecs& tensors, const TensorSpec& y) {
  const TensorSpec* residual = tensors.Find("residual");
  if (residual == nullptr ||
      (residual->dtype == y.dtype && std::ranges::equal(residual->shape, y.shape, SizesMatch))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("residual is ", *residual, ", but must be like y, which is ", y));
}

DType RequestedPrecision(const v1::Fusion& fusion) {
  return DTypeFromNumber(fusion.precision()).value_or(DType::kFp32);
}

std::optional<Eltwise> EltwiseOf(const v1::Activation& activation) {
  using enum dnnl::algorithm;
  switch (activation.kind()) {
    case v1::Activation::RELU:
      return Eltwise{eltwise_relu};
    case v1::Activation::LEAKY_RELU:
      return Eltwise{eltwise_relu, SlopeOf(activation)};
    case v1::Activation::GELU:
      return Eltwise{eltwise_gelu_erf};
    case v1::Activation::GELU_APPROXIMATE:
      return Eltwise{eltwise_gelu_tanh};
    case v1::Activation::SILU:
      return Eltwise{eltwise_swish, 1};
    case v1::Activation::TANH:
      return Eltwise{eltwise_tanh};
    case v1::Activation::SIGMOID:
      return Eltwise{eltwise_logistic};
    default:
      return std::nullopt;
  }
}

dnnl::post_ops PostOpsOf(const v1::Fusion& fusion, const dnnl::memory::desc* residual) {
  dnnl::post_ops post_ops;
  if (fusion.residual() && residual != nullptr) {
    post_ops.append_binary(dnnl::algorithm::binary_add, *residual);
  } else if (fusion.residual()) {
    post_ops.append_sum();
  }
  if (const auto after = EltwiseOf(fusion.after())) {
    post_ops.append_eltwise(after->algorithm, after->alpha, 0);
  }
  return post_ops;
}

void AddToKey(const v1::Activation& activation, PrimitiveCache::Key& key) {
  key.second.push_back(int64_t{activation.kind()} << 32 |
                       std::bit_cast<uint32_t>(SlopeOf(activation)));
}

void AddToKey(const v1::Fusion& fusion, PrimitiveCache::Key& key) {
  AddToKey(fusion.after(), key);
  if (fusion.residual()) key.second.back() |= int64_t{1} << 48;
}

}  // namespace kiln
