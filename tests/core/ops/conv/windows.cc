#include "tests/core/ops/conv/windows.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "tests/support/ops.h"

namespace kiln::test {
namespace {

// A tap of a window, counted row by row, and the cell of a plane of x under it.
struct Touch {
  int64_t tap;
  int64_t cell;
};

// The taps of each window that lie on x, and how many lie on x or its padding.
struct Footprint {
  std::vector<Touch> touches;
  int64_t padded = 1;
};

std::vector<Footprint> Footprints(const Windows& call) {
  std::vector<Footprint> all = {{.touches = {{0, 0}}}};
  for (const Side& side : call.sides) {
    const int64_t windows = side.Windows(call.ceil_mode);
    std::vector<Footprint> wider;
    for (const Footprint& outer : all) {
      for (int64_t window = 0; window < windows; ++window) {
        Footprint& footprint = wider.emplace_back(Footprint{.padded = 0});
        for (int64_t k = 0; k < side.taps; ++k) {
          const int64_t at = window * side.stride + k * side.dilation - side.before;
          if (at < side.size + side.after) footprint.padded += outer.padded;
          if (at < 0 || at >= side.size) continue;
          for (const Touch& touch : outer.touches) {
            footprint.touches.push_back({touch.tap * side.taps + k, touch.cell * side.size + at});
          }
        }
      }
    }
    all = std::move(wider);
  }
  return all;
}

int64_t Product(const std::vector<Side>& sides, int64_t Side::* field) {
  return sides.front().*field * (sides.size() == 2 ? sides.back().*field : 1);
}

double Pooled(const Windows& call, const Footprint& footprint, const double* plane) {
  double largest = -std::numeric_limits<double>::infinity();
  double sum = 0;
  for (const Touch& touch : footprint.touches) {
    largest = std::max(largest, plane[touch.cell]);
    sum += plane[touch.cell];
  }
  const int64_t count = call.count_include_pad ? footprint.padded : footprint.touches.size();
  return call.kind == "max_pool" ? largest : sum / std::max<int64_t>(count, 1);
}

}  // namespace

int64_t Side::Windows(bool ceil_mode) const {
  const int64_t end = size + after;
  int64_t count = 0;
  int64_t start = -before;
  for (; start + (taps - 1) * dilation < end; start += stride) ++count;
  if (!ceil_mode) return count;
  // One more, if the last left cells uncovered; one fewer, if the last then starts past x.
  if (start - stride + (taps - 1) * dilation < end - 1) ++count;
  return count > 0 && (count - 1) * stride - before >= size ? count - 1 : count;
}

Shape Windows::output_shape() const {
  Shape shape = {batch, groups * outputs};
  for (const Side& side : sides) shape.push_back(side.Windows(ceil_mode));
  return shape;
}

int64_t Windows::work() const {
  return TensorSpec{.shape = output_shape()}.elements() * inputs * Product(sides, &Side::taps);
}

std::string Windows::Op() const {
  const auto numbers = [&](int64_t Side::* field) {
    return sides.size() == 1 ? absl::StrCat(sides[0].*field)
                             : absl::StrCat(sides[0].*field, ", ", sides[1].*field);
  };
  const auto list = [&](const char* name, int64_t Side::* field) {
    return sides.size() == 1 ? absl::StrCat(name, ": ", numbers(field), " ")
                             : absl::StrCat(name, ": [", numbers(field), "] ");
  };
  const bool pool = kind != "conv";
  return absl::StrCat(kind, sides.size(), "d { ", list("kernel_size", &Side::taps),
                      list(pool && sides.size() == 2 ? "strides" : "stride", &Side::stride),
                      kind == "avg_pool" ? "" : list("dilation", &Side::dilation), "padding: [",
                      numbers(&Side::before), ", ", numbers(&Side::after), "] ",
                      pool ? "" : absl::StrCat("groups: ", groups),
                      ceil_mode ? "ceil_mode: true " : "",
                      count_include_pad ? "" : "count_include_pad: false", " }");
}

NamedTensors Windows::Tensors() const {
  Shape x = {batch, groups * inputs};
  Shape weight = {groups * outputs, inputs};
  for (const Side& side : sides) {
    x.push_back(side.size);
    weight.push_back(side.taps);
  }
  NamedTensors tensors = {{"x", RandomTensor(DType::kFp32, x, 1)}};
  if (kind == "conv") {
    tensors.Add("weight", RandomTensor(DType::kFp32, weight, 2));
    tensors.Add("bias", RandomTensor(DType::kFp32, {weight[0]}, 3));
  }
  return tensors;
}

std::vector<double> Windows::Reference(const NamedTensors& tensors) const {
  const auto values = [&](const char* name) {
    return tensors.contains(name) ? Doubles(tensors.at(name)) : std::vector<double>();
  };
  const std::vector<double> x = values("x");
  const std::vector<double> weight = values("weight");
  const std::vector<double> bias = values("bias");
  const std::vector<Footprint> footprints = Footprints(*this);
  const int64_t cells = Product(sides, &Side::size);
  const int64_t taps = Product(sides, &Side::taps);
  std::vector<double> y;
  for (int64_t n = 0; n < batch; ++n) {
    for (int64_t o = 0; o < groups * outputs; ++o) {
      const double* planes = x.data() + (n * groups + o / outputs) * inputs * cells;
      for (const Footprint& footprint : footprints) {
        if (kind != "conv") {
          y.push_back(Pooled(*this, footprint, planes));
          continue;
        }
        const double* filter = weight.data() + o * inputs * taps;
        double sum = bias.empty() ? 0 : bias[o];
        for (const auto [tap, cell] : footprint.touches) {
          for (int64_t c = 0; c < inputs; ++c)
            sum += planes[c * cells + cell] * filter[c * taps + tap];
        }
        y.push_back(sum);
      }
    }
  }
  return y;
}

}  // namespace kiln::test
