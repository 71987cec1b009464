#include "core/graph/burn_versions.h"

#include <algorithm>
#include <compare>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/graph/binding.h"
#include "core/ops/registry.h"
#include "core/record/formats/burn_types.h"
#include "kiln/v1/manifest.pb.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

// 0.MINOR.x, or the 0.MINOR.0-pre.N that came before it.
struct BurnRelease {
  friend auto operator<=>(const BurnRelease&, const BurnRelease&) = default;

  int minor;
  int pre = std::numeric_limits<int>::max();
};

// The first release with each of today's formulas and defaults.
constexpr BurnRelease kSquaredVariance = {12, 0};
constexpr BurnRelease kPlainResidual = {12, 0};
constexpr BurnRelease kLayerNormEpsilonInside = {14, 0};
constexpr BurnRelease kNoEvenSame = {16, 0};
constexpr BurnRelease kGroupNormEpsilonInside = {17, 0};
constexpr BurnRelease kStrideOfKernel = {18, 0};
constexpr BurnRelease kUnshiftedQuietSoftmax = {20, 5};
constexpr BurnRelease kStridedSame = {21, 0};
constexpr BurnRelease kLastWindowDropped = {22};

BurnRelease ReleaseOf(const Record& record) {
  const std::string version = record.burn_version();
  BurnRelease release = {BurnMinorVersion(record)};
  constexpr std::string_view kPre = "-pre.";
  const size_t suffix = version.find(kPre);
  if (int pre = 0;
      suffix != std::string::npos && absl::SimpleAtoi(version.substr(suffix + kPre.size()), &pre)) {
    release.pre = pre;
  }
  return release;
}

template <typename Norm>
void AdoptDivisor(bool old, Norm& norm) {
  if (old && !norm.has_epsilon_outside_sqrt()) norm.set_epsilon_outside_sqrt(true);
}

template <typename Stated, typename Norm>
void CopyDivisor(const Stated& stated, Norm& norm) {
  if (stated.has_epsilon_outside_sqrt() && !norm.has_epsilon_outside_sqrt()) {
    norm.set_epsilon_outside_sqrt(stated.epsilon_outside_sqrt());
  }
}

template <typename Attention>
void AdoptSoftmax(BurnRelease release, Attention& attention) {
  if (release < kUnshiftedQuietSoftmax && !attention.has_quiet_softmax_shifted()) {
    attention.set_quiet_softmax_shifted(true);
  }
}

// A Burn that had no `ceil_mode` has no formula for it.
template <typename Pool>
void AdoptWindows(BurnRelease release, Pool& pool) {
  if (release.minor >= 20 && release < kLastWindowDropped && !pool.has_keep_last_window()) {
    pool.set_keep_last_window(true);
  }
}

// What a pool or a convolution says of its windows.
struct StatedWindows {
  bool pool = false;
  bool same = false;
  Shape kernel_size = {};
  // Empty if it is left out.
  Shape stride = {};
};

bool HasEvenKernel(const StatedWindows& windows) {
  return std::ranges::any_of(windows.kernel_size, [](int64_t size) { return size % 2 == 0; });
}

template <typename Pool>
StatedWindows WindowsOfPool(const Pool& pool) {
  StatedWindows windows = {.pool = true, .same = pool.padding_same()};
  if constexpr (requires { pool.strides(); }) {
    windows.kernel_size.assign(pool.kernel_size().begin(), pool.kernel_size().end());
    windows.stride.assign(pool.strides().begin(), pool.strides().end());
  } else {
    windows.kernel_size = {pool.kernel_size()};
    if (pool.has_stride()) windows.stride = {pool.stride()};
  }
  return windows;
}

// Burn 0.21 padded the input itself where the two ends differed, and the pool then took those zeros
// for data.
template <typename Pool>
void AdoptAverage(BurnRelease release, Pool& pool) {
  AdoptWindows(release, pool);
  const StatedWindows windows = WindowsOfPool(pool);
  const auto& padding = pool.padding();
  constexpr int kEnds = requires { pool.strides(); } ? 4 : 2;
  const bool written =
      padding.size() == kEnds &&
      !std::equal(padding.begin(), padding.begin() + kEnds / 2, padding.begin() + kEnds / 2);
  const bool implied = windows.same && !windows.stride.empty() &&
                       std::ranges::max(windows.stride) == 1 && HasEvenKernel(windows);
  if (release.minor == 21 && (written || implied)) pool.set_count_include_pad(true);
}

template <typename Pool>
bool LeavesPaddingOut(const Pool& pool) {
  return pool.has_count_include_pad() && !pool.count_include_pad();
}

StatedWindows WindowsOf(const Record& record, const v1::Op& op, std::string_view path) {
  if (op.has_max_pool1d()) return WindowsOfPool(op.max_pool1d());
  if (op.has_max_pool2d()) return WindowsOfPool(op.max_pool2d());
  if (op.has_avg_pool1d()) return WindowsOfPool(op.avg_pool1d());
  if (op.has_avg_pool2d()) return WindowsOfPool(op.avg_pool2d());
  if (!op.conv1d().padding_same() && !op.conv2d().padding_same()) return {};
  StatedWindows windows = {.same = true};
  windows.stride.assign(op.conv2d().stride().begin(), op.conv2d().stride().end());
  if (op.conv1d().has_stride()) windows.stride = {op.conv1d().stride()};
  // Whoever binds the op reports what is wrong with its weights.
  const absl::StatusOr<Binding> weights = BindOp(op, record, path);
  if (weights.ok() && weights->contains("weight")) {
    const Shape& shape = weights->at("weight")->tensor.shape();
    if (shape.size() > 2) windows.kernel_size.assign(shape.begin() + 2, shape.end());
  }
  return windows;
}

}  // namespace

void AdoptBurnFormula(const Record& record, v1::Op& op) {
  const BurnRelease release = ReleaseOf(record);
  switch (op.kind_case()) {
    case v1::Op::kLayerNorm:
      return AdoptDivisor(release < kLayerNormEpsilonInside, *op.mutable_layer_norm());
    case v1::Op::kInstanceNorm:
      return AdoptDivisor(release < kGroupNormEpsilonInside, *op.mutable_instance_norm());
    case v1::Op::kGroupNorm: {
      v1::GroupNorm& norm = *op.mutable_group_norm();
      // 0.11 is the first to have a GroupNorm.
      if (release.minor >= 11 && release < kSquaredVariance && !norm.has_variance_from_sqrt()) {
        norm.set_variance_from_sqrt(true);
      }
      return AdoptDivisor(release < kGroupNormEpsilonInside, norm);
    }
    case v1::Op::kAttention:
      return AdoptSoftmax(release, *op.mutable_attention());
    case v1::Op::kMultiHeadAttention:
      return AdoptSoftmax(release, *op.mutable_multi_head_attention());
    case v1::Op::kTransformerEncoder: {
      v1::TransformerEncoder& encoder = *op.mutable_transformer_encoder();
      if (release < kPlainResidual && !encoder.has_normalized_residual()) {
        encoder.set_normalized_residual(true);
      }
      AdoptDivisor(release < kLayerNormEpsilonInside, encoder);
      return AdoptSoftmax(release, encoder);
    }
    case v1::Op::kMaxPool1D:
      return AdoptWindows(release, *op.mutable_max_pool1d());
    case v1::Op::kMaxPool2D:
      return AdoptWindows(release, *op.mutable_max_pool2d());
    case v1::Op::kAvgPool1D:
      return AdoptAverage(release, *op.mutable_avg_pool1d());
    case v1::Op::kAvgPool2D:
      return AdoptAverage(release, *op.mutable_avg_pool2d());
    default:
      return;
  }
}

void AdoptStatedFormula(const v1::Manifest& manifest, std::string_view path, v1::Op& op) {
  for (const v1::Manifest::Node& node : manifest.node()) {
    const v1::Op& stated = node.op();
    if (op.has_layer_norm() && (node.weights() == "." || path.starts_with(node.weights() + "."))) {
      CopyDivisor(stated.transformer_encoder(), *op.mutable_layer_norm());
    }
    if (node.weights() != path) continue;
    if (op.has_layer_norm()) CopyDivisor(stated.layer_norm(), *op.mutable_layer_norm());
    if (op.has_instance_norm()) CopyDivisor(stated.instance_norm(), *op.mutable_instance_norm());
    if (!op.has_group_norm()) continue;
    v1::GroupNorm& norm = *op.mutable_group_norm();
    CopyDivisor(stated.group_norm(), norm);
    if (stated.group_norm().has_variance_from_sqrt() && !norm.has_variance_from_sqrt()) {
      norm.set_variance_from_sqrt(stated.group_norm().variance_from_sqrt());
    }
  }
}

std::optional<Warning> FindChangedDefault(const Record& record, const v1::Op& op,
                                          std::string_view path) {
  const BurnRelease release = ReleaseOf(record);
  if (release.minor > kStridedSame.minor) return std::nullopt;
  const auto changed = [&](BurnRelease change, const auto&... before) {
    return Warning{"old_record",
                   absl::StrCat(OpName(op), ": the record is from Burn 0.", release.minor,
                                ", and before 0.", change.minor, " Burn ", before...)};
  };
  StatedWindows windows = WindowsOf(record, op, path);
  const bool default_stride = windows.pool && windows.stride.empty();
  if (default_stride) windows.stride = windows.kernel_size;
  const bool strided = std::ranges::any_of(windows.stride, [](int64_t step) { return step > 1; });
  if (release < kStrideOfKernel && default_stride && strided) {
    return changed(kStrideOfKernel,
                   "gave a pool a stride of 1 by default, and not its kernel's size; write `",
                   op.has_max_pool1d() || op.has_avg_pool1d() ? "stride" : "strides", "` out");
  }
  if (!windows.same) return std::nullopt;
  if (release >= kStridedSame) {
    if (!strided || !(LeavesPaddingOut(op.avg_pool1d()) || LeavesPaddingOut(op.avg_pool2d()))) {
      return std::nullopt;
    }
    return changed(kLastWindowDropped,
                   "counted `Same` padding whenever a size made its two ends differ; in place of "
                   "padding_same write `padding`");
  }
  if (strided) {
    return changed(kStridedSame,
                   "padded `Same` so as to keep a size L in spite of a stride; in place of "
                   "padding_same write `padding`, which was ceil((stride * (L - 1) - L + "
                   "kernel_size) / 2)");
  }
  if (release < kNoEvenSame && HasEvenKernel(windows)) {
    return changed(kNoEvenSame,
                   "padded `Same` equally at both ends, even for an even kernel; in place of "
                   "padding_same write `padding`, which was floor(kernel_size / 2)");
  }
  return std::nullopt;
}

}  // namespace kiln
