#include "core/ops/array/definition.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace kiln::array {
namespace {

class FillKernel final : public Kernel {
 public:
  FillKernel(v1::Op op, Fill fill, Compute compute)
      : op_(std::move(op)), fill_(fill), compute_(compute) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    Tensor& y = outputs[0].value;
    if (y.elements() == 0) return absl::OkStatus();
    if (compute_ != nullptr) return compute_(op_, inputs, outputs, context);
    fill_(op_, inputs, y, context);
    return absl::OkStatus();
  }

 private:
  const v1::Op op_;
  const Fill fill_;
  const Compute compute_;
};

}  // namespace

absl::Status CheckFloat(const TensorSpec& x) {
  if (IsFloat(x.dtype) && x.dtype != DType::kFp64) return absl::OkStatus();
  return Invalid("x is ", x.dtype, ", but must be FP32, BF16 or FP16");
}

absl::StatusOr<int> FindAxis(std::string_view name, int64_t dim, const TensorSpec& x) {
  if (dim >= -x.rank() && dim < x.rank()) return AxisAt(dim, x.rank());
  return Invalid(name, " is ", dim, ", but x ", FormatShape(x.shape), " has ", x.rank(),
                 x.rank() == 1 ? " axis" : " axes");
}

absl::Status CheckAxisCount(std::string_view name, int count) {
  // NumPy's limit. --max-rank bounds only the tensors that are sent.
  constexpr int kMostAxes = 64;
  if (count <= kMostAxes) return absl::OkStatus();
  return Invalid(name, " has ", count, " sizes, but may have at most ", kMostAxes);
}

int64_t Product(std::span<const int64_t> sizes) {
  if (std::ranges::count(sizes, 0) > 0) return 0;
  if (std::ranges::count(sizes, kUnknownSize) > 0) return kUnknownSize;
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

std::unique_ptr<Kernel> KernelOf(const v1::Op& op, Fill fill, Compute compute) {
  return std::make_unique<FillKernel>(op, fill, compute);
}

}  // namespace kiln::array
