#include "core/ops/array/walk.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "core/ops/array/loops.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/transpose.h"

namespace kiln::array {
namespace {

// One element at a time, along the longer side.
template <typename T>
void CopyTile(Axis outer, Axis inner, const T* from, T* to) {
  if (outer.size > inner.size) std::swap(outer, inner);
  for (int64_t i = 0; i < outer.size; ++i) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.size; ++j) {
      to[i * outer.b + j * inner.b] = from[i * outer.a + j * inner.a];
    }
  }
}

// Transposes a tile with a side of 2 to 4 that is packed without gaps. False for any other.
bool CopyThinTile(Axis rows, Axis columns, const float* from, float* to) {
  const auto is_packed = [](int64_t size, int64_t stride) {
    return size >= 2 && size <= 4 && stride == size;
  };
  if (is_packed(rows.size, columns.b)) {
    LoopsForThisCpu().interleave(from, rows.size, rows.a, to, columns.size);
  } else if (is_packed(columns.size, rows.a)) {
    LoopsForThisCpu().deinterleave(from, columns.size, columns.b, to, rows.size);
  } else {
    return false;
  }
  return true;
}

// Reads along `columns`, which is dense in the source, and writes along `rows`, which is dense in
// the target, in tiles that stay in the first cache.
template <typename T>
void CopyTransposed(Axes outer, Axis rows, Axis columns, const T* from, T* to, int threads) {
  constexpr int64_t kSide = 64;
  const auto side = [&](const Axis& other) {
    return kSide * (kSide / std::min(kSide, other.size));
  };
  const int64_t height = side(columns);
  const int64_t width = side(rows);
  const int64_t down = DivideUp(rows.size, height);
  const int64_t across = DivideUp(columns.size, width);
  outer.push_back({down * across, 0, 0});

  const int64_t area = std::min(height, rows.size) * std::min(width, columns.size);
  // Fetching the next tile early costs more than it saves while the data is near the second cache.
  const bool fetch = rows.size * columns.size >= 1 << 19;
  // The shorter side is finished first, so that one of the two tensors is swept in order.
  const auto corner = [&](int64_t tile) {
    return down < across ? std::pair(tile % down * height, tile / down % across * width)
                         : std::pair(tile / across % down * height, tile % across * width);
  };
  ForEachStretch(outer, area, threads, [&](const Stretch& tiles) {
    for (int64_t tile = tiles.index; tile < tiles.index + tiles.count; ++tile) {
      const auto [row, column] = corner(tile);
      const T* source = from + tiles.a + row * rows.a + column;
      T* target = to + tiles.b + column * columns.b + row;
      const Axis tile_rows{std::min(height, rows.size - row), rows.a, 1};
      const Axis tile_columns{std::min(width, columns.size - column), 1, columns.b};
      if constexpr (std::is_same_v<T, uint32_t>) {
        // A thinner tile, such as of an image's colours, would leave most lanes empty.
        if (std::min(tile_rows.size, tile_columns.size) > 4) {
          const auto [next_row, next_column] = corner(fetch ? tile + 1 : tile);
          Transpose(reinterpret_cast<const float*>(source), rows.a, tile_rows.size,
                    tile_columns.size, reinterpret_cast<float*>(target), columns.b,
                    {.from_ahead = (next_row - row) * rows.a + next_column - column,
                     .to_ahead = (next_column - column) * columns.b + next_row - row});
          continue;
        }
        if (CopyThinTile(tile_rows, tile_columns, reinterpret_cast<const float*>(source),
                         reinterpret_cast<float*>(target)))
          continue;
      }
      CopyTile(tile_rows, tile_columns, source, target);
    }
  });
}

template <typename T>
void CopyAs(Axes axes, const std::byte* from_bytes, std::byte* to_bytes, int threads) {
  const auto* from = reinterpret_cast<const T*>(from_bytes);
  auto* to = reinterpret_cast<T*>(to_bytes);
  const Axis last = axes.back();
  const auto* dense = std::ranges::find(axes, 1, &Axis::a);
  if (last.a > 1 && last.b == 1 && dense != axes.end()) {
    const Axis columns = *dense;
    axes.erase(dense);
    axes.pop_back();
    return CopyTransposed(axes, last, columns, from, to, threads);
  }
  ForEachStretch(axes, 1, threads, [&](const Stretch& run) {
    if (last.a == 1 && last.b == 1) {
      std::copy_n(from + run.a, run.count, to + run.b);
    } else if (last.a == 0 && last.b == 1) {
      std::fill_n(to + run.b, run.count, from[run.a]);
    } else {
      for (int64_t i = 0; i < run.count; ++i) to[run.b + i * last.b] = from[run.a + i * last.a];
    }
  });
}

}  // namespace

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

std::optional<Shape> Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    if (b[i] == 1) continue;
    if (size == 1 || size == kUnknownSize) {
      size = b[i];
    } else if (!SizesMatch(size, b[i])) {
      return std::nullopt;
    }
  }
  return shape;
}

Axes AxesOf(const Shape& shape, const Shape& from, const Shape& to) {
  Axes axes;
  for (size_t i = 0; i < shape.size(); ++i) axes.push_back({shape[i], from[i], to[i]});
  return axes;
}

Axes BroadcastAxes(const Shape& a, const Shape& b, const Shape& y) {
  Axes axes;
  for (const int64_t size : y) axes.push_back({size, 0, 0});
  for (const auto& [shape, member] : {std::pair(&a, &Axis::a), std::pair(&b, &Axis::b)}) {
    const Shape strides = StridesOf(*shape);
    for (size_t i = 0; i < shape->size(); ++i) {
      if ((*shape)[i] != 1) axes[y.size() - shape->size() + i].*member = strides[i];
    }
  }
  return Simplified(axes);
}

Axes Simplified(const Axes& axes) {
  Axes fewer;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!fewer.empty() && fewer.back().a == axis.size * axis.a &&
        fewer.back().b == axis.size * axis.b) {
      fewer.back() = {fewer.back().size * axis.size, axis.a, axis.b};
    } else {
      fewer.push_back(axis);
    }
  }
  if (fewer.empty()) fewer.push_back({1, 1, 1});
  return fewer;
}

void ForEachStretch(const Axes& axes, int64_t weight, int threads,
                    absl::FunctionRef<void(const Stretch&)> visit) {
  int64_t total = 1;
  for (const Axis& axis : axes) total *= axis.size;
  ParallelFor(ThreadsFor(total * weight, threads, kElementsPerThread), total,
              [&](int64_t begin, int64_t end) {
                const int last = static_cast<int>(axes.size()) - 1;
                Shape place(axes.size());
                Stretch run{begin, 0, 0, 0};
                const auto move = [&](int axis, int64_t steps) {
                  place[axis] += steps;
                  run.a += steps * axes[axis].a;
                  run.b += steps * axes[axis].b;
                };
                int64_t rest = begin;
                for (int axis = last; axis >= 0; rest /= axes[axis--].size)
                  move(axis, rest % axes[axis].size);
                for (; run.index < end; run.index += run.count) {
                  run.count = std::min(axes[last].size - place[last], end - run.index);
                  visit(run);
                  move(last, -place[last]);
                  for (int axis = last - 1; axis >= 0; --axis) {
                    move(axis, 1);
                    if (place[axis] < axes[axis].size) break;
                    move(axis, -place[axis]);
                  }
                }
              });
}

void Copy(const Axes& axes, DType dtype, const std::byte* from, std::byte* to, int threads) {
  if (from == to) return;
  WithElementBits(dtype,
                  [&]<typename T>(T /*zero*/) { CopyAs<T>(Simplified(axes), from, to, threads); });
}

void CopyBroadcast(const Tensor& from, Tensor& to, int threads) {
  if (to.elements() == 0) return;
  Copy(BroadcastAxes(from.shape(), to.shape(), to.shape()), to.dtype(), from.bytes().data(),
       to.mutable_bytes().data(), threads);
}

}  // namespace kiln::array
