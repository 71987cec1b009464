// What Kiln's two kernels for linear layers share. They need AVX2, and are thread-safe.
//
// The weights lie in panels of columns, in the order in which they are read. A tile is the part of
// y whose sums stay in registers: a few rows of a panel. Every element of y gets the same
// operations in the same order whichever tile it falls in, so its bits depend neither on the other
// rows nor on the threads.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/ops/interval.h"
#include "core/ops/linear/matrix.h"
#include "core/ops/simd/avx2.h"

namespace kiln::dense {

// Zeros fill up the last panel.
inline constexpr int64_t kPanelColumns = 16;

// A strip has whole panels, and enough work to be worth a turn of the queue.
inline int64_t PanelStripWidth(int64_t inputs) {
  return 4 * kPanelColumns * std::min<int64_t>(DivideUp(256, inputs), 8);
}

// A group has whole tiles of either kernel, and is smaller where the threads would lack pieces.
inline StripGrid PanelGrid(const PackedMatrix& matrix, int64_t rows, int threads) {
  for (int64_t group = 96;; group /= 2) {
    const StripGrid grid(rows, group, matrix.outputs(), PanelStripWidth(matrix.inputs()));
    if (threads == 1 || grid.pieces() >= 4 * threads || group == 24) return grid;
  }
}

struct PanelTile {
  const std::byte* x;
  int64_t x_pitch;  // In bytes.
  const std::byte* weights;
  int64_t depth;
  // The tiles of a panel share the fetching of the next, so that the weights come from memory at an
  // even pace. After each line that it fetches, a kernel moves on by `fetch_step` bytes.
  uintptr_t fetch;
  int64_t fetch_step;

  const float* bias;    // Null, or padded.
  const float* addend;  // Null, or laid out like `y`, which it may be.
  float* y;
  int64_t pitch;
  int64_t columns;  // Those that y has from here on.

  // Room for the panel in FP32. A tile that reads half precision fills it, for the tiles after it.
  float* widened = nullptr;
  // In INT8.
  const float* x_scales = nullptr;
  const float* weight_scales = nullptr;
};

// The same rows, so many columns on. The caller sets the weights.
inline PanelTile AtColumn(PanelTile tile, int64_t column) {
  if (tile.bias != nullptr) tile.bias += column;
  if (tile.addend != nullptr) tile.addend += column;
  tile.y += column;
  tile.columns -= column;
  return tile;
}

// The weights to fetch while `now` is multiplied: as many again, as far as `all` has them. Fetching
// from a page that is not mapped takes a walk of the page tables each time.
inline std::span<const std::byte> WeightsAfter(std::span<const std::byte> now,
                                               std::span<const std::byte> all) {
  const std::span rest = all.subspan(now.data() + now.size() - all.data());
  return rest.empty() ? now.first(0) : rest.first(std::min(now.size(), rest.size()));
}

// Calls `multiply(tile, first row, rows)` for tiles of at most `most` rows, of which `tile` is the
// first. Each makes so many `fetches`, and together they fetch `next`.
template <typename Multiply>
void ForEachTile(PanelTile tile, int64_t rows, int64_t most, int64_t fetches,
                 std::span<const std::byte> next, Multiply multiply) {
  const int64_t tiles = DivideUp(rows, most);
  const int64_t share = std::ssize(next) / tiles;
  tile.fetch = reinterpret_cast<uintptr_t>(next.data());
  tile.fetch_step = DivideUp(share, fetches);
  // They are of nearly one size, since a tile of few rows waits for its sums.
  const int64_t least = rows / tiles;
  const int64_t longer = rows % tiles;
  for (int64_t index = 0, row = 0; index < tiles; ++index) {
    const int64_t count = least + (index < longer ? 1 : 0);
    PanelTile moved = tile;
    moved.x += row * tile.x_pitch;
    moved.fetch += index * share;
    if (tile.addend != nullptr) moved.addend += row * tile.pitch;
    moved.y += row * tile.pitch;
    multiply(moved, row, count);
    row += count;
  }
}

// The address is a number, since it may lie just past the weights' end.
KILN_AVX2_INLINE void FetchWeights(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1);
}

// How far each of a tile's rows lies from the first. The empty assembly keeps GCC from working
// these out anew inside a kernel's loop, which has no time for it.
template <int Rows>
KILN_AVX2_INLINE std::array<int64_t, Rows> RowOffsets(int64_t pitch) {
  std::array<int64_t, Rows> offsets = {};
#pragma GCC unroll 6
  for (int row = 1; row < Rows; ++row) {
    int64_t offset = row * pitch;
    asm("" : "+r"(offset));
    offsets[row] = offset;
  }
  return offsets;
}

// So that the stores at the tile's end do not wait for memory.
template <int Rows>
KILN_AVX2_INLINE void FetchTileOfY(const PanelTile& tile) {
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) __builtin_prefetch(tile.y + row * tile.pitch);
}

// Adds the bias and the addend to a tile's sums, and stores those that lie within y.
template <int Rows, int Vectors>
KILN_AVX2_INLINE void StoreTile(const PanelTile& tile, const __m256 (&sums)[Rows * Vectors]) {
  const float* bias = tile.bias;
  const float* addend = tile.addend;
  float* y = tile.y;
  const int64_t pitch = tile.pitch;
  const int64_t columns = tile.columns;
#pragma GCC unroll 12
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int64_t column = i % Vectors * 8;
    const int64_t at = i / Vectors * pitch + column;
    __m256 sum = sums[i];
    if (bias != nullptr) sum = _mm256_add_ps(sum, _mm256_loadu_ps(bias + column));
    if (columns - column >= 8) [[likely]] {
      if (addend != nullptr) sum = _mm256_add_ps(sum, _mm256_loadu_ps(addend + at));
      _mm256_storeu_ps(y + at, sum);
    } else if (column < columns) {
      const __m256i inside = _mm256_cmpgt_epi32(_mm256_set1_epi32(columns - column),
                                                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      if (addend != nullptr) sum = _mm256_add_ps(sum, _mm256_maskload_ps(addend + at, inside));
      _mm256_maskstore_ps(y + at, inside, sum);
    }
  }
}

}  // namespace kiln::dense
