#include "core/ops/dense/panels.h"

#include <algorithm>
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

template <int Rows, int Panels>
KILN_AVX2 void MultiplyFloatTile(const PanelsProduct given, const PanelTile& tile) {
  constexpr int kVectors = 2 * Panels;
  const int64_t depth = given.depth;
  const float* x = reinterpret_cast<const float*>(given.x) + tile.row * depth;
  const auto* weights = reinterpret_cast<const float*>(tile.panel);
  const std::byte* fetch = tile.fetch;
  const int64_t fetch_step = tile.fetch_step;
  __m256 sums[Rows * kVectors];
#pragma GCC unroll 12
  for (int i = 0; i < Rows * kVectors; ++i) sums[i] = _mm256_setzero_ps();
  // Unrolling this loop makes it slower.
  for (int64_t k = 0; k < depth; ++k, weights += kPanelColumns, fetch += fetch_step) {
    if constexpr (Panels == 1) _mm_prefetch(fetch, _MM_HINT_T1);
#pragma GCC unroll 12
    for (int i = 0; i < Rows * kVectors; ++i) {
      const float* factors = weights + i % kVectors / 2 * depth * kPanelColumns + i % 2 * 8;
      sums[i] = _mm256_fmadd_ps(_mm256_set1_ps(x[i / kVectors * depth + k]),
                                _mm256_load_ps(factors), sums[i]);
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < Rows * kVectors; ++i) {
    StoreSums(given, sums[i], tile.row + i / kVectors, tile.column + i % kVectors * 8);
  }
}

KILN_AVX2_INLINE __m256i RepeatFourBytes(const std::byte* bytes) {
  int32_t four;
  std::memcpy(&four, bytes, sizeof(four));
  return _mm256_set1_epi32(four);
}

template <int Rows>
KILN_AVX2 void MultiplyIntegerTile(const PanelsProduct given, const PanelTile& tile) {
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

using TileKernel = void (*)(PanelsProduct, const PanelTile&);

// Multiplies by the panels from `column` on. `kernels` take one row, two rows and so on.
template <size_t MostRows>
void MultiplyEachPanel(const PanelsProduct& product, int64_t column, size_t panel_bytes,
                       const TileKernel (&kernels)[MostRows]) {
  const int64_t tiles = DivideUp(product.rows, MostRows);
  // Even tiles, since one of a few rows waits for its sums.
  const int64_t rows = product.rows / tiles;
  const int64_t longer = product.rows % tiles;
  const int64_t fetching = std::min(tiles, kLine);
  const int64_t fetch_step = DivideUp(kLine, fetching);
  for (; column < product.columns; column += kPanelColumns) {
    const std::byte* panel = product.panels + column / kPanelColumns * panel_bytes;
    PanelTile tile{0, column, panel, panel + panel_bytes, fetch_step};
    for (int64_t i = 0; i < tiles; ++i) {
      const int64_t count = rows + (i < longer ? 1 : 0);
      kernels[count - 1](product, tile);
      tile.row += count;
      tile.fetch += panel_bytes / fetching;
    }
  }
}

}  // namespace

size_t FloatPanelBytes(int64_t depth) { return depth * kPanelColumns * sizeof(float); }

size_t IntegerPanelBytes(int64_t depth) {
  return DivideUp(depth, kIntegerStep) * kIntegerStep * kPanelColumns;
}

void PackPanels(const float* plain, int64_t depth, int64_t columns, std::byte* panels) {
  auto* next = reinterpret_cast<float*>(panels);
  for (int64_t column = 0; column < columns; column += kPanelColumns) {
    const int64_t width = std::min(kPanelColumns, columns - column);
    for (int64_t k = 0; k < depth; ++k, next += kPanelColumns) {
      std::fill(std::copy_n(plain + k * columns + column, width, next), next + kPanelColumns, 0.0F);
    }
  }
}

void PackPanels(const int8_t* plain, int64_t depth, int64_t columns, std::byte* panels) {
  const size_t panel_bytes = IntegerPanelBytes(depth);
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

void MultiplyFloatPanels(const PanelsProduct& product) {
  const size_t panel_bytes = FloatPanelBytes(product.depth);
  int64_t column = 0;
  // So few rows have too few sums in one panel to keep the multipliers busy.
  if (product.rows <= 3) {
    constexpr TileKernel kWide[] = {MultiplyFloatTile<1, 4>, MultiplyFloatTile<2, 2>,
                                    MultiplyFloatTile<3, 2>};
    const int64_t width = (product.rows == 1 ? 4 : 2) * kPanelColumns;
    for (; column + width <= product.columns; column += width) {
      kWide[product.rows - 1](product,
                              {0, column, product.panels + column / kPanelColumns * panel_bytes});
    }
  }
  MultiplyEachPanel(product, column, panel_bytes,
                    {MultiplyFloatTile<1, 1>, MultiplyFloatTile<2, 1>, MultiplyFloatTile<3, 1>,
                     MultiplyFloatTile<4, 1>, MultiplyFloatTile<5, 1>, MultiplyFloatTile<6, 1>});
}

void MultiplyIntegerPanels(const PanelsProduct& product) {
  MultiplyEachPanel(product, 0, IntegerPanelBytes(product.depth),
                    {MultiplyIntegerTile<1>, MultiplyIntegerTile<2>, MultiplyIntegerTile<3>});
}

}  // namespace kiln::dense
