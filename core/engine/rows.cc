#include "core/engine/rows.h"

#include <algorithm>
#include <string_view>

#include "core/ops/array/walk.h"

namespace kiln {
namespace {

// Calls `visit` with each run of bytes that is contiguous in both tensors, in the part's order.
void ForEachRun(const TensorSpec& part, const TensorSpec& whole, int axis, int64_t row,
                absl::FunctionRef<void(int64_t in_part, int64_t in_whole, int64_t size)> visit) {
  if (part.elements() == 0) return;
  const auto element = static_cast<int64_t>(ElementSize(part.dtype));
  const Shape part_strides = array::StridesOf(part.shape);
  const Shape whole_strides = array::StridesOf(whole.shape);
  array::Axes axes;
  for (int i = 0; i < part.rank(); ++i) {
    axes.push_back({part.shape[i], part_strides[i] * element, whole_strides[i] * element});
  }
  const int64_t start = row * axes[axis].b;
  axes.push_back({element, 1, 1});
  axes = array::Simplified(axes);
  // If one-byte elements are not contiguous, each is a run of its own.
  if (axes.back().b != 1) axes.push_back({1, 1, 1});
  array::ForEachStretch(axes, 1, /*threads=*/1,
                        [&](const array::Stretch& run) { visit(run.a, start + run.b, run.count); });
}

// Reads a Cord at offsets that only grow.
class CordCursor {
 public:
  explicit CordCursor(const absl::Cord& cord) : next_(cord.char_begin()) {}

  void Copy(int64_t offset, int64_t size, std::byte* target) {
    absl::Cord::Advance(&next_, offset - position_);
    position_ = offset + size;
    for (int64_t copied = 0; copied < size;) {
      const std::string_view piece = absl::Cord::ChunkRemaining(next_).substr(0, size - copied);
      std::ranges::copy(piece, reinterpret_cast<char*>(target) + copied);
      copied += std::ssize(piece);
      absl::Cord::Advance(&next_, piece.size());
    }
  }

 private:
  absl::Cord::CharIterator next_;
  int64_t position_ = 0;
};

}  // namespace

void PutRows(const Request::Input& part, int axis, int64_t row, Tensor& whole) {
  CordCursor source(part.data);
  std::byte* target = whole.buffer().get();
  ForEachRun(part.spec, whole.spec(), axis, row,
             [&](int64_t from, int64_t to, int64_t size) { source.Copy(from, size, target + to); });
}

void PutRows(const Tensor& part, int axis, int64_t row, Tensor& whole) {
  ForEachRun(part.spec(), whole.spec(), axis, row, [&](int64_t from, int64_t to, int64_t size) {
    std::copy_n(part.buffer().get() + from, size, whole.buffer().get() + to);
  });
}

void TakeRows(const Request::Input& whole, int axis, int64_t row, Tensor& part) {
  CordCursor source(whole.data);
  std::byte* target = part.buffer().get();
  ForEachRun(part.spec(), whole.spec, axis, row,
             [&](int64_t to, int64_t from, int64_t size) { source.Copy(from, size, target + to); });
}

void TakeRows(const Tensor& whole, int axis, int64_t row, Tensor& part) {
  ForEachRun(part.spec(), whole.spec(), axis, row, [&](int64_t to, int64_t from, int64_t size) {
    std::copy_n(whole.buffer().get() + from, size, part.buffer().get() + to);
  });
}

}  // namespace kiln
