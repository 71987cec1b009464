// sort and topk.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/math/numbers.h"
#include "core/ops/parallel.h"

namespace kiln::array {
namespace {

template <typename T>
struct Ranked {
  T value;
  int64_t index;
};

int64_t SortedDim(const v1::Op& op) {
  if (op.has_topk()) return op.topk().has_dim() ? op.topk().dim() : -1;
  return op.sort().has_dim() ? op.sort().dim() : -1;
}

bool LargestComesFirst(const v1::Op& op) {
  return op.has_topk() ? !op.topk().has_largest() || op.topk().largest() : op.sort().descending();
}

absl::StatusOr<Outline> InferSorted(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckNumbers("x", x));
  ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("dim", SortedDim(op), x));
  TensorSpec y = x;
  if (op.has_topk()) {
    if (!op.topk().has_k()) return Invalid("k is required");
    const int64_t k = y.shape[axis] = op.topk().k();
    if (k < 0 || (x.shape[axis] != kUnknownSize && k > x.shape[axis])) {
      return Invalid("k is ", k, ", but must be from 0 to the size of axis ", axis, " of x ",
                     FormatShape(x.shape));
    }
  }
  const size_t line = Product(x.shape) > 0 ? x.shape[axis] : 0;
  return Outline{.outputs = {{"y", y}, {"indices", {DType::kInt64, y.shape}}},
                 .scratch_bytes_per_thread = line * sizeof(Ranked<int64_t>),
                 .scratch_bytes = WideningBytes(x, WorkingType(x.dtype))};
}

// Whether `a` comes after `b`.
template <typename T>
bool ComesLater(bool descending, const Ranked<T>& a, const Ranked<T>& b) {
  const auto above = [](T u, T v) { return u > v || (IsNan(u) && !IsNan(v)); };
  if (above(a.value, b.value)) return !descending;
  if (above(b.value, a.value)) return descending;
  return a.index > b.index;
}

absl::Status ComputeSorted(const v1::Op& op, const NamedTensors& inputs, NamedTensors& outputs,
                           Context& context) {
  // Taking an element off a heap costs about as much as this many multiplications.
  constexpr int64_t kWorkPerPlace = 2048;
  const Tensor& x = inputs.at("x");
  const int axis = AxisAt(SortedDim(op), x.shape().size());
  const int64_t length = x.shape()[axis];
  const int64_t kept = outputs.at("y").shape()[axis];
  const int64_t stride = Product(std::span(x.shape()).subspan(axis + 1));
  const size_t bytes = ElementSize(x.dtype());
  const std::byte* elements = x.bytes().data();
  std::byte* y = outputs.at("y").mutable_bytes().data();
  int64_t* indices = outputs.at("indices").mutable_values<int64_t>().data();
  const bool descending = LargestComesFirst(op);
  const int threads = ThreadsFor(x.elements(), context.threads, kElementsPerThread);
  WithNumbers(x, context, [&]<typename T>(const T* values) {
    const auto later = [&](auto& a, auto& b) { return ComesLater<T>(descending, a, b); };
    ParallelFor(threads, x.elements() / length, [&](int64_t begin, int64_t end) {
      // A heap, unlike std::sort(), can stop after any element.
      std::vector<Ranked<T>> heap(length);
      Pacer pacer(context);
      for (int64_t line = begin; line < end; ++line) {
        const int64_t from = line / stride * length * stride + line % stride;
        const int64_t to = line / stride * kept * stride + line % stride;
        for (int64_t i = 0; i < length; ++i) heap[i] = {values[from + i * stride], i};
        std::make_heap(heap.begin(), heap.end(), later);
        for (int64_t place = 0; place < kept; ++place) {
          if (!pacer.Allows(kWorkPerPlace)) return;
          const int64_t index = indices[to + place * stride] = heap.front().index;
          std::copy_n(elements + (from + index * stride) * bytes, bytes,
                      y + (to + place * stride) * bytes);
          std::pop_heap(heap.begin(), heap.end() - place, later);
        }
      }
    });
  });
  return context.proceed();
}

constexpr OpDefinition kSorting = {
    .ports = OnlyX,
    .infer = InferSorted,
    .prepare = PrepareComputing<ComputeSorted>,
    .axes = {.follow = FollowAllButDim, .size = SizeOfX, .dim = SortedDim}};

const RegisteredOp kSort(v1::Op::kSort, kSorting);
const RegisteredOp kTopk(v1::Op::kTopk, kSorting);

}  // namespace
}  // namespace kiln::array
