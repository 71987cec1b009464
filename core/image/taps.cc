// A weight's last bit depends on the order of the operations below, which is therefore Pillow's.

#include "core/image/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/status/status_macros.h"
#include "core/image/kernels.h"

namespace kiln {
namespace {

constexpr int32_t kUnitWeight = 1 << kResizeWeightBits;

double Sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

// Half the width of a filter that enlarges.
double FilterRadius(v1::ImageModel::Filter filter) {
  switch (filter) {
    case v1::ImageModel::BOX:
      return 0.5;
    case v1::ImageModel::BICUBIC:
      return 2;
    case v1::ImageModel::LANCZOS:
      return 3;
    default:
      return 1;
  }
}

double FilterWeight(v1::ImageModel::Filter filter, double x) {
  const double distance = std::abs(x);
  switch (filter) {
    case v1::ImageModel::BOX:
      return x > -0.5 && x <= 0.5 ? 1 : 0;
    case v1::ImageModel::HAMMING:
      if (distance == 0) return 1;
      if (distance >= 1) return 0;
      return Sinc(distance) * (0.54F + 0.46F * std::cos(distance * std::numbers::pi));
    case v1::ImageModel::BICUBIC:
      // Keys' cubic, with a = -1/2.
      if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
      return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
    case v1::ImageModel::LANCZOS:
      return x >= -3 && x < 3 ? Sinc(x) * Sinc(x / 3) : 0;
    default:
      return std::max(1 - distance, 0.0);
  }
}

double ScaleOf(const ResizeAxis& axis) { return static_cast<double>(axis.from) / axis.to; }

// An axis that keeps its length is not filtered.
bool PicksPixels(const ResizeAxis& axis) {
  return axis.filter == v1::ImageModel::NEAREST || axis.from == axis.to;
}

}  // namespace

int64_t ResizeAxis::MostTaps() const {
  if (PicksPixels(*this)) return 1;
  const double radius = FilterRadius(filter) * std::max(ScaleOf(*this), 1.0);
  return std::min(from, 2 * static_cast<int64_t>(std::ceil(radius)) + 1);
}

absl::StatusOr<ResizeTaps> ResizeTaps::Create(const ResizeAxis& axis, ImagePacer& pacer) {
  ResizeTaps taps;
  taps.windows_.reserve(axis.count);
  taps.weights_.reserve(axis.count * axis.MostTaps());
  if (PicksPixels(axis)) {
    taps.AddNearest(axis);
  } else {
    ABSL_RETURN_IF_ERROR(taps.AddFiltered(axis, pacer));
  }
  if (axis.reversed) {
    std::ranges::reverse(taps.windows_);
    for (Window& window : taps.windows_) {
      window.start = axis.from - window.start - window.count;
      std::ranges::reverse(std::span(taps.weights_).subspan(window.offset, window.count));
    }
  }
  return taps;
}

size_t ResizeTaps::Bytes(const ResizeAxis& axis) {
  return axis.count * (sizeof(Window) + axis.MostTaps() * sizeof(int32_t)) +
         axis.MostTaps() * sizeof(double);
}

void ResizeTaps::AddNearest(const ResizeAxis& axis) {
  const double scale = ScaleOf(axis);
  // A running sum, whose rounding decides between two pixels that are equally near.
  double position = scale / 2;
  for (int64_t i = 0; i < axis.first + axis.count; ++i) {
    if (i >= axis.first) {
      const auto pixel = static_cast<int32_t>(std::min<double>(position, axis.from - 1));
      windows_.push_back({pixel, 1, weights_.size()});
      weights_.push_back(position < axis.from ? kUnitWeight : 0);
    }
    position += scale;
  }
}

absl::Status ResizeTaps::AddFiltered(const ResizeAxis& axis, ImagePacer& pacer) {
  const double scale = ScaleOf(axis);
  const double stretch = std::max(scale, 1.0);
  const double radius = FilterRadius(axis.filter) * stretch;
  std::vector<double> exact;
  exact.reserve(axis.MostTaps());
  for (int64_t i = axis.first; i < axis.first + axis.count; ++i) {
    const double center = (i + 0.5) * scale;
    const int32_t start = std::max(std::floor(center - radius + 0.5), 0.0);
    const int32_t end = std::min<double>(std::floor(center + radius + 0.5), axis.from);
    exact.clear();
    double sum = 0;
    for (int32_t x = start; x < end; ++x) {
      sum += exact.emplace_back(FilterWeight(axis.filter, (x - center + 0.5) * (1 / stretch)));
    }
    windows_.push_back({start, end - start, weights_.size()});
    for (const double weight : exact) {
      const double scaled = (sum == 0 ? weight : weight / sum) * kUnitWeight;
      weights_.push_back(static_cast<int32_t>(scaled + std::copysign(0.5, scaled)));
    }
    ABSL_RETURN_IF_ERROR(pacer.Spend(50 * exact.size()));
  }
  return absl::OkStatus();
}

}  // namespace kiln
