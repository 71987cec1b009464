// A linear layer in FP32, on a CPU with AVX2 and no AVX-512. There oneDNN's matmul does not fetch
// the weights ahead, and so loses a third of its speed on a few rows.
//
// A weight that was stored in FP16 or BF16 stays so, and is widened as it is read.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/ops/dense/checks.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/linear/matrix.h"
#include "core/ops/linear/panels.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/convert.h"

namespace kiln::dense {
namespace {

// A strip is cut along its depth into slices, so that the rows of x for one stay in the cache.
constexpr int64_t kDeepestSlice = 512;
constexpr int64_t kFloatTileRows = 6;

constexpr DType HeldType(DType stored) {
  return stored == DType::kFp16 || stored == DType::kBf16 ? stored : DType::kFp32;
}

template <DType Held>
KILN_AVX2_INLINE __m256 LoadWeights(const std::byte* weights, int64_t index) {
  if constexpr (Held == DType::kFp32) {
    return _mm256_load_ps(reinterpret_cast<const float*>(weights) + index);
  }
  const __m128i halves = _mm_load_si128(reinterpret_cast<const __m128i*>(weights + 2 * index));
  if constexpr (Held == DType::kFp16) return _mm256_cvtph_ps(halves);
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

template <DType Held, int Rows, int Panels = 1>
KILN_AVX2 void MultiplyFloatTile(const PanelTile& tile) {
  constexpr int kVectors = 2 * Panels;
  constexpr int64_t kLine = kPanelColumns * (Held == DType::kFp32 ? 4 : 2);
  __m256 sums[Rows * kVectors];
#pragma GCC unroll 12
  for (__m256& sum : sums) sum = _mm256_setzero_ps();
  FetchTileOfY<Rows>(tile);
  const auto* x = reinterpret_cast<const float*>(tile.x);
  const std::array offsets = RowOffsets<Rows>(tile.x_pitch / 4);
  const int64_t panel_bytes = tile.depth * kLine;
  const int64_t fetch_step = tile.fetch_step;
  uintptr_t fetch = tile.fetch;
  float* widened = tile.widened;
  for (const std::byte *line = tile.weights, *end = line + panel_bytes; line != end;
       line += kLine, ++x, fetch += fetch_step) {
    // Or GCC derives both from a counter, with more instructions.
    asm("" : "+r"(line), "+r"(x));
    // A wide tile reads several streams, which the CPU fetches better by itself.
    if constexpr (Panels == 1) FetchWeights(fetch);
    __m256 weights[kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      weights[i] = LoadWeights<Held>(line + i / 2 * panel_bytes, i % 2 * 8);
    }
#pragma GCC unroll 12
    for (int i = 0; i < Rows * kVectors; ++i) {
      sums[i] =
          _mm256_fmadd_ps(_mm256_set1_ps(x[offsets[i / kVectors]]), weights[i % kVectors], sums[i]);
    }
    if constexpr (Held != DType::kFp32 && Panels == 1) {
      _mm256_store_ps(widened, weights[0]);
      _mm256_store_ps(widened + 8, weights[1]);
      widened += kPanelColumns;
    }
  }
  StoreTile<Rows, kVectors>(tile, sums);
}

using FloatTile = void (*)(const PanelTile&);

struct FloatTiles {
  // By the number of rows.
  std::array<FloatTile, kFloatTileRows> of_one_panel;
  // So few rows have too few sums in one panel to keep the multipliers busy.
  std::array<FloatTile, 3> of_two_panels;
  FloatTile row_of_four_panels;

  // The most of so many `panels` that one tile takes.
  int64_t PanelsFor(int64_t rows, int64_t panels) const {
    if (rows == 1 && panels >= 4) return 4;
    return rows <= std::ssize(of_two_panels) && panels >= 2 ? 2 : 1;
  }
  FloatTile For(int64_t rows, int64_t panels) const {
    if (panels == 4) return row_of_four_panels;
    return panels == 2 ? of_two_panels[rows - 1] : of_one_panel[rows - 1];
  }
};

// NOLINTBEGIN(google-readability-casting): it takes an enum as a template argument for a cast.
template <DType Held>
constexpr FloatTiles kFloatTiles = {
    {MultiplyFloatTile<Held, 1>, MultiplyFloatTile<Held, 2>, MultiplyFloatTile<Held, 3>,
     MultiplyFloatTile<Held, 4>, MultiplyFloatTile<Held, 5>, MultiplyFloatTile<Held, 6>},
    {MultiplyFloatTile<Held, 1, 2>, MultiplyFloatTile<Held, 2, 2>, MultiplyFloatTile<Held, 3, 2>},
    MultiplyFloatTile<Held, 1, 4>};
// NOLINTEND(google-readability-casting)

const FloatTiles& FloatTilesFor(DType held) {
  if (held == DType::kFp32) return kFloatTiles<DType::kFp32>;
  return held == DType::kFp16 ? kFloatTiles<DType::kFp16> : kFloatTiles<DType::kBf16>;
}

// The weights lie by strip, then by slice, and then by panel.
class FloatPanels final : public PackedMatrix {
 public:
  FloatPanels(const LinearForm& form, const PlainMatrix& weight, const v1::Fusion& fusion)
      : PackedMatrix(weight),
        held_(HeldType(form.stored)),
        line_bytes_(kPanelColumns * ElementSize(held_)),
        slice_(DivideUp(inputs(), DivideUp(inputs(), kDeepestSlice))),
        after_(LoopActivation(fusion.after())),
        bytes_(DivideUp(outputs(), kPanelColumns) * inputs() * line_bytes_),
        data_(AllocateBuffer(bytes_)) {
    const int64_t width = PanelStripWidth(inputs());
    std::vector<float> panel(slice_ * kPanelColumns);
    std::byte* next = data_.get();
    for (int64_t strip = 0; strip < outputs(); strip += width) {
      for (int64_t index = 0; index * slice_ < inputs(); ++index) {
        const Interval slice = Piece(index, slice_, inputs());
        for (int64_t first = strip; first < std::min(strip + width, outputs());
             first += kPanelColumns, next += slice.size() * line_bytes_) {
          const Interval columns = Piece(first / kPanelColumns, kPanelColumns, outputs());
          if (columns.size() < kPanelColumns) std::ranges::fill(panel, 0.0F);
          weight.Read(slice, columns, panel.data(), kPanelColumns);
          FromFp32(held_, panel.data(), next, slice.size() * kPanelColumns);
        }
      }
    }
  }

  RowForm row_form() const override { return {DType::kFp32, inputs() * 4}; }

  void Stage(const float* row, float* /*spare*/, std::byte* staged,
             float* /*scales*/) const override {
    std::memcpy(staged, row, row_form().bytes);
  }

  absl::Status Multiply(const LinearOperands& operands, Context& context) const override {
    const StripGrid grid = PanelGrid(*this, operands.rows, context.threads);
    return SharePieces(grid.pieces(), Work(operands.rows), context, [&](PieceQueue& queue) {
      alignas(64) float widened[kDeepestSlice * kPanelColumns];
      while (const std::optional<int64_t> piece = queue.Next()) {
        MultiplyStrip(operands, grid.Rows(*piece), grid.Columns(*piece), widened, queue);
      }
    });
  }

 private:
  void MultiplyStrip(const LinearOperands& operands, Interval rows, Interval strip, float* widened,
                     PieceQueue& queue) const {
    const int64_t corner = rows.begin * outputs() + strip.begin;
    const int64_t panels = DivideUp(strip.size(), kPanelColumns);
    PanelTile tile = {.x_pitch = row_form().bytes,
                      .weights = data_.get() + strip.begin / kPanelColumns * inputs() * line_bytes_,
                      .bias = operands.bias + strip.begin,
                      .addend = operands.residual == nullptr ? nullptr : operands.residual + corner,
                      .y = operands.y + corner,
                      .pitch = outputs(),
                      .columns = strip.size(),
                      .widened = widened};
    for (int64_t first = 0; first < inputs(); first += slice_) {
      if (first > 0 && !queue.Proceed()) return;
      tile.x = operands.x + (rows.begin * inputs() + first) * sizeof(float);
      tile.depth = std::min(slice_, inputs() - first);
      MultiplySlice(tile, rows.size());
      tile.weights += panels * tile.depth * line_bytes_;
      tile.bias = nullptr;
      tile.addend = tile.y;
    }
    ActivateTile(after_, tile.y, rows.size(), strip.size(), outputs());
  }

  // `slice` describes its first tile.
  void MultiplySlice(const PanelTile& slice, int64_t rows) const {
    const FloatTiles& tiles = FloatTilesFor(held_);
    const int64_t panel_bytes = slice.depth * line_bytes_;
    const int64_t count = DivideUp(slice.columns, kPanelColumns);
    for (int64_t panel = 0, panels = 1; panel < count; panel += panels) {
      panels = tiles.PanelsFor(rows, count - panel);
      PanelTile tile = AtColumn(slice, panel * kPanelColumns);
      tile.weights += panel * panel_bytes;
      const std::span next = WeightsAfter(std::span(tile.weights, panels * panel_bytes),
                                          std::span(data_.get(), bytes_));
      ForEachTile(tile, rows, kFloatTileRows, tile.depth, next,
                  [&](PanelTile& each, int64_t row, int64_t height) {
                    if (row == 0 || held_ == DType::kFp32) return tiles.For(height, panels)(each);
                    each.weights = reinterpret_cast<const std::byte*>(each.widened);
                    kFloatTiles<DType::kFp32>.For(height, panels)(each);
                  });
    }
  }

  const DType held_;
  // Of one input's weights in a panel.
  const int64_t line_bytes_;
  const int64_t slice_;
  const Activation after_;
  const size_t bytes_;
  const Buffer data_;
};

void ReserveFloatPanels(const LinearForm& form, int64_t /*rows*/, Outline& outline) {
  const DType held = HeldType(form.stored);
  outline.prepared_bytes +=
      BoundedProduct({form.inputs, DivideUp(form.outputs, kPanelColumns), kPanelColumns,
                      static_cast<int64_t>(ElementSize(held))});
}

absl::StatusOr<std::unique_ptr<const PackedMatrix>> PackFloatPanels(const LinearForm& form,
                                                                    const PlainMatrix& weight,
                                                                    const v1::Fusion& fusion,
                                                                    Context& /*context*/) {
  return std::make_unique<FloatPanels>(form, weight, fusion);
}

}  // namespace

const MatrixMethod kFloatPanels = {ReserveFloatPanels, PackFloatPanels};

}  // namespace kiln::dense
