#include "core/tensor/spec.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln {
namespace {

// Far beyond any memory, and low enough that adding up many tensors' sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 48;

}  // namespace

std::string FormatShape(std::span<const int64_t> shape) {
  constexpr size_t kMaxShown = 16;
  return absl::StrCat("[", absl::StrJoin(shape.first(std::min(shape.size(), kMaxShown)), ", "),
                      shape.size() > kMaxShown ? ", ...]" : "]");
}

absl::StatusOr<size_t> TensorSpec::CheckedBytes() const {
  auto product = static_cast<int64_t>(ElementSize(dtype));
  for (const int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the shape ", FormatShape(shape), " has a negative size"));
    }
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) ||
        product > kMaxBytes) {
      return absl::InvalidArgumentError(absl::StrCat("the size of ", *this, " overflows"));
    }
  }
  return bytes();
}

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Shape IndexOf(int64_t element, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) {
    index[axis] = element % shape[axis];
  }
  return index;
}

}  // namespace kiln
