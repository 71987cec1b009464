#include "core/ops/conv/window_options.h"

#include "absl/status/status_macros.h"

namespace kiln {
namespace {

absl::Status CheckCells(std::string_view name, const Shape& list, int64_t least) {
  for (const int64_t value : list) {
    if (value < least) return Invalid(name, " must be at least ", least, ", but is ", value);
    if (value > kMostWindowCells) {
      return Invalid(name, " must be at most ", kMostWindowCells, ", but is ", value);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPadding(const WindowOptions& options) {
  const int64_t count = std::ssize(options.padding);
  if (count > 0 && options.padding_same) return Invalid("give padding or padding_same, not both");
  if (count > 2 && count != 2 * options.axes) {
    return Invalid(
        "padding must be one number",
        options.axes == 1 ? " or [left, right]" : ", [height, width] or [top, left, bottom, right]",
        ", but is ", FormatShape(options.padding));
  }
  return CheckCells("padding", options.padding, 0);
}

}  // namespace

absl::Status CheckAxisList(std::string_view name, const Shape& list, int axes) {
  if (std::ssize(list) > axes) {
    return Invalid(name, " must be one number or [height, width], but is ", FormatShape(list));
  }
  return CheckCells(name, list, 1);
}

absl::Status WindowOptions::Check(const TensorSpec& x) const {
  ABSL_RETURN_IF_ERROR(CheckAxisList("kernel_size", kernel_size, axes));
  ABSL_RETURN_IF_ERROR(CheckAxisList(stride_name, stride, axes));
  ABSL_RETURN_IF_ERROR(CheckAxisList("dilation", dilation, axes));
  ABSL_RETURN_IF_ERROR(CheckPadding(*this));
  if (IsFloat(x.dtype) && x.dtype != DType::kFp64 && x.rank() == axes + 2) return absl::OkStatus();
  const std::string_view sizes = axes == 1 ? "length" : "height, width";
  return Invalid("x must be FP32, BF16 or FP16 [batch, ", channels_last ? sizes : "channels", ", ",
                 channels_last ? "channels" : sizes, "], but is ", x);
}

Slides WindowOptions::slides() const {
  // All the starts come before all the ends, so a shorter list repeats.
  const auto cells = [&](size_t i) { return padding.empty() ? 0 : padding[i % padding.size()]; };
  Slides slides;
  for (int axis = 0; axis < axes; ++axis) {
    slides[axis + 2 - axes] = {.taps = ForAxis(kernel_size, axis),
                               .stride = ForAxis(stride, axis),
                               .dilation = ForAxis(dilation, axis),
                               .before = cells(axis),
                               .after = cells(axis + axes),
                               .same = padding_same};
  }
  return slides;
}

absl::StatusOr<TensorSpec> WindowOptions::Windows(const TensorSpec& x) const {
  ABSL_RETURN_IF_ERROR(KnownPart("x", x).status());
  const Slides both = slides();
  TensorSpec y = x;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t size = x.shape[spatial_axis(axis)];
    if (size == kUnknownSize) continue;
    const Slide slide = both[axis + 2 - axes].PaddedFor(size);
    const int64_t padded = slide.before + size + slide.after;
    const int64_t room = padded - slide.extent() + (ceil_mode ? slide.stride - 1 : 0);
    if (room < 0) {
      return Invalid("a window spans ", slide.extent(), " cells, but the ",
                     axes == 1 ? "length" : (axis == 0 ? "height" : "width"), " of x ",
                     FormatShape(x.shape), " is ", padded, padded > size ? " once padded" : "");
    }
    const int64_t last = room / slide.stride;
    const bool starts_past_x = last * slide.stride >= slide.before + size;
    y.shape[spatial_axis(axis)] = ceil_mode && !keep_last_window && starts_past_x ? last : last + 1;
  }
  return y;
}

std::optional<ChangedDefault> FindChangedSame(BurnRelease release, const WindowOptions& window) {
  constexpr BurnRelease kNoEvenSame = {16, 0};
  if (!window.padding_same || release >= kStridedSame) return std::nullopt;
  if (window.strided()) {
    return ChangedDefault{kStridedSame,
                          "padded `Same` so as to keep a size L in spite of a stride; in place of "
                          "padding_same write `padding`, which was ceil((stride * (L - 1) - L + "
                          "kernel_size) / 2)"};
  }
  if (release < kNoEvenSame && window.has_even_kernel()) {
    return ChangedDefault{
        kNoEvenSame,
        "padded `Same` equally at both ends, even for an even kernel; in place of "
        "padding_same write `padding`, which was floor(kernel_size / 2)"};
  }
  return std::nullopt;
}

absl::StatusOr<TensorSpec> KnownPart(std::string_view name, const TensorSpec& spec) {
  TensorSpec known = spec;
  std::ranges::replace(known.shape, kUnknownSize, 0);
  if (!known.CheckedBytes().ok()) return Invalid("the size of ", name, ", ", spec, ", overflows");
  return known;
}

}  // namespace kiln
