#include "core/ops/dense/panels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/ops/simd/avx2.h"

namespace kiln::dense {
namespace {

constexpr int64_t kLine = 64;

// The part of a product whose sums stay in registers.
struct PanelTile {
  int64_t row;
  int64_t column;
  const std::byte* panel;
  // The tiles of a panel share the fetching of the next, so that the weights come from memory at an
  // even pace. Each cache line that this tile reads moves `fetch` on by `fetch_step` bytes.
  const std::byte* fetch;
  int64_t fetch_step;
};

// Adds the bias and the residual to 8 sums, and stores those that lie within the product.
KILN_AVX2_INLINE void StoreSums(const PanelsProduct& product, __m256 sums, int64_t row,
                                int64_t column) {
  const int64_t at = row * product.pitch + column;
  const int64_t left = product.columns - column;
  sums = _mm256_add_ps(sums, _mm256_loadu_ps(product.bias + column));
  if (left >= 8) [[likely]] {
    if (product.residual != nullptr) {
      sums = _mm256_add_ps(sums, _mm256_loadu_ps(product.residual + at));
    }
    return _mm256_storeu_ps(product.y + at, sums);
  }
  float values[8];
  _mm256_storeu_ps(values, sums);
  for (int64_t i = 0; i < left; ++i) {
    product.y[at + i] =
        product.residual == nullptr ? values[i] : values[i] + product.residual[at + i];
  }
}

KILN_AVX2_INLINE __m256i RepeatFourBytes(const std::byte* bytes) {
  int32_t four;
  std::memcpy(&four, bytes, sizeof(four));
  return _mm256_set1_epi32(four);
}

template <int Rows>
KILN_AVX2 void MultiplyTile(const PanelsProduct given, const PanelTile& tile) {
  const int64_t depth = given.depth;
  const std::byte* x = given.x + tile.row * depth;
  const auto* weights = reinterpret_cast<const __m256i*>(tile.panel);
  const std::byte* fetch = tile.fetch;
  const int64_t fetch_step = tile.fetch_step;
  const __m256i ones = _mm256_set1_epi16(1);
  __m256i sums[2 * Rows];
#pragma GCC unroll 8
  for (int i = 0; i < 2 * Rows; ++i) sums[i] = _mm256_setzero_si256();
  for (int64_t k = 0; k < depth; k += kIntegerStep, weights += 4, fetch += 2 * fetch_step) {
    _mm_prefetch(fetch, _MM_HINT_T1);
    _mm_prefetch(fetch + fetch_step, _MM_HINT_T1);
#pragma GCC unroll 8
    for (int i = 0; i < 2 * Rows; ++i) {
      const std::byte* inputs = x + i / 2 * depth + k;
      const __m256i quads =
          _mm256_add_epi16(_mm256_maddubs_epi16(RepeatFourBytes(inputs), weights[i % 2]),
                           _mm256_maddubs_epi16(RepeatFourBytes(inputs + 4), weights[2 + i % 2]));
      sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(quads, ones));
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < 2 * Rows; ++i) {
    const int64_t column = tile.column + i % 2 * 8;
    const RowScale row = given.row_scales[tile.row + i / 2];
    __m256 values =
        _mm256_fnmadd_ps(_mm256_set1_ps(row.zero), _mm256_loadu_ps(given.totals + column),
                         _mm256_cvtepi32_ps(sums[i]));
    values = _mm256_mul_ps(values, _mm256_loadu_ps(given.scales + column));
    StoreSums(given, _mm256_mul_ps(values, _mm256_set1_ps(row.scale)), tile.row + i / 2, column);
  }
}

}  // namespace

size_t PanelBytes(int64_t depth) {
  return DivideUp(depth, kIntegerStep) * kIntegerStep * kPanelColumns;
}

void PackPanels(const int8_t* plain, int64_t depth, int64_t columns, std::byte* panels) {
  const size_t panel_bytes = PanelBytes(depth);
  std::fill_n(panels, DivideUp(columns, kPanelColumns) * panel_bytes, std::byte{0});
  // A cache line has four consecutive weights of each of the panel's columns.
  for (int64_t k = 0; k < depth; ++k) {
    std::byte* line = panels + k / 4 * kLine + k % 4;
    for (int64_t column = 0; column < columns; ++column) {
      line[column / kPanelColumns * panel_bytes + column % kPanelColumns * 4] =
          static_cast<std::byte>(plain[k * columns + column]);
    }
  }
}

void MultiplyPanels(const PanelsProduct& product) {
  constexpr std::array kKernels = {MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>};
  const size_t panel_bytes = PanelBytes(product.depth);
  const int64_t tiles = DivideUp(product.rows, kKernels.size());
  const int64_t fetching = std::min(tiles, kLine);
  const std::byte* panel = product.panels;
  for (int64_t column = 0; column < product.columns;
       column += kPanelColumns, panel += panel_bytes) {
    PanelTile tile{0, column, panel, panel + panel_bytes, DivideUp(kLine, fetching)};
    for (; tile.row < product.rows; tile.row += kKernels.size()) {
      kKernels[std::min<size_t>(product.rows - tile.row, kKernels.size()) - 1](product, tile);
      tile.fetch += panel_bytes / fetching;
    }
  }
}

}  // namespace kiln::dense
