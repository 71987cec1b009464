#include "core/ops/dnnl/fusion.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

float SlopeOf(const v1::Activation& activation) { return LoopActivation(activation).slope; }

// The slope of the leaky ReLU among the post-ops, or 0 if there is none.
float PostOpSlope(const v1::Fusion& fusion) {
  return fusion.after().kind() == v1::Activation::LEAKY_RELU ? SlopeOf(fusion.after()) : 0;
}

}  // namespace

absl::Status CheckActivation(std::string_view name, const v1::Activation& activation) {
  if (activation.has_negative_slope() && activation.kind() != v1::Activation::LEAKY_RELU) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " has a negative_slope, which only LEAKY_RELU takes"));
  }
  if (std::isfinite(SlopeOf(activation))) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, ".negative_slope must be finite, but is ", SlopeOf(activation)));
}

absl::Status CheckFusion(const v1::Fusion& fusion, bool takes_int8) {
  ABSL_RETURN_IF_ERROR(CheckActivation("fusion.before", fusion.before()));
  ABSL_RETURN_IF_ERROR(CheckActivation("fusion.after", fusion.after()));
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

dnnl::post_ops PostOpsOf(const v1::Fusion& fusion) {
  dnnl::post_ops post_ops;
  if (fusion.residual()) post_ops.append_sum();
  if (const float slope = PostOpSlope(fusion); slope != 0) {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_relu, slope, 0);
  }
  return post_ops;
}

Activation AfterPostOps(const v1::Fusion& fusion) {
  return PostOpSlope(fusion) != 0 ? Activation{} : LoopActivation(fusion.after());
}

void AddToKey(const v1::Fusion& fusion, PrimitiveCache::Key& key) {
  key.second.push_back(int64_t{fusion.residual()} << 32 |
                       std::bit_cast<uint32_t>(PostOpSlope(fusion)));
}

}  // namespace kiln
