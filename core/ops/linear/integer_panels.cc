// A linear layer in INT8, on a CPU without VNNI. There oneDNN's matmul takes nearly twice as many
// multiplications; block_scales.h says how this one saves them.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/linear/block_scales.h"
#include "core/ops/linear/matrix.h"
#include "core/ops/linear/panels.h"
#include "core/ops/linear/rotation.h"
#include "core/ops/parallel.h"

namespace kiln::dense {
namespace {

// A block of a panel is a line with the first values of its 16-bit sums, and then lines that have
// four consecutive weights of each column. Zeros fill up the last block.
constexpr int64_t kLineBytes = 4 * kPanelColumns;
constexpr int kLinesOfWeights = kIntegerBlock / 4;
constexpr int kLinesPerFetch = 2;
constexpr int64_t kIntegerTileRows = 4;

int64_t IntegerPanelBytes(int64_t inputs) {
  return DivideUp(inputs, kIntegerBlock) * (1 + kLinesOfWeights) * kLineBytes;
}

// The scales of a row's blocks, and then a factor that they share.
constexpr int64_t ScalesOfIntegerRow(int64_t depth) {
  return (depth + kScaledInputs - 1) / kScaledInputs + 1;
}

KILN_AVX2_INLINE __m256i RepeatFourBytes(const std::byte* bytes) {
  int32_t four;
  std::memcpy(&four, bytes, sizeof(four));
  return _mm256_set1_epi32(four);
}

template <int Rows>
KILN_AVX2 void MultiplyIntegerTile(const PanelTile& tile) {
  __m256 totals[2 * Rows];
#pragma GCC unroll 8
  for (__m256& total : totals) total = _mm256_setzero_ps();
  FetchTileOfY<Rows>(tile);
  const std::array offsets = RowOffsets<Rows>(tile.x_pitch);
  const std::array scale_offsets = RowOffsets<Rows>(ScalesOfIntegerRow(tile.depth));
  const float* row_factors = tile.x_scales + ScalesOfIntegerRow(tile.depth) - 1;
  const auto* weights = reinterpret_cast<const __m256i*>(tile.weights);
  uintptr_t fetch = tile.fetch;
  for (size_t first = 0; first < tile.depth; first += kIntegerBlock) {
    const std::byte* x = tile.x + first;
    __m256i sums[2 * Rows];
#pragma GCC unroll 8
    for (int i = 0; i < 2 * Rows; ++i) sums[i] = weights[i % 2];
    weights += 2;
#pragma GCC unroll 8
    for (int line = 0; line < kLinesOfWeights; ++line, weights += 2) {
      if (line % kLinesPerFetch == 0) FetchWeights(std::exchange(fetch, fetch + tile.fetch_step));
#pragma GCC unroll 8
      for (int i = 0; i < 2 * Rows; ++i) {
        const __m256i inputs = RepeatFourBytes(x + offsets[i / 2] + 4 * line);
        sums[i] = _mm256_add_epi16(sums[i], _mm256_maddubs_epi16(inputs, weights[i % 2]));
        // Or GCC regroups the additions, and runs out of registers.
        asm("" : "+x"(sums[i]));
      }
    }
    // Leaves the totals in memory, and the registers to the sums.
    asm("" : "+m"(totals));
    const float* scales = tile.x_scales + first / kScaledInputs;
#pragma GCC unroll 8
    for (int i = 0; i < 2 * Rows; ++i) {
      const __m256 sum = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[i], _mm256_set1_epi16(1)));
      totals[i] = _mm256_fmadd_ps(sum, _mm256_set1_ps(scales[scale_offsets[i / 2]]), totals[i]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < 2 * Rows; ++i) {
    totals[i] = _mm256_mul_ps(totals[i], _mm256_loadu_ps(tile.weight_scales + i % 2 * 8));
    totals[i] = _mm256_mul_ps(totals[i], _mm256_set1_ps(row_factors[scale_offsets[i / 2]]));
  }
  StoreTile<Rows, 2>(tile, totals);
}

class IntegerPanels final : public PackedMatrix {
 public:
  IntegerPanels(const PlainMatrix& weight, const v1::Fusion& fusion)
      : PackedMatrix(weight),
        depth_(RoundUp(inputs(), kIntegerBlock)),
        panel_bytes_(IntegerPanelBytes(inputs())),
        after_(LoopActivation(fusion.after())),
        scales_(RoundUp(outputs(), kPanelColumns)),
        bytes_(DivideUp(outputs(), kPanelColumns) * panel_bytes_),
        data_(AllocateBuffer(bytes_)) {}

  absl::Status Fill(const PlainMatrix& weight) {
    std::fill_n(data_.get(), bytes_, std::byte{0});
    std::vector<float> column(depth_);
    std::vector<int8_t> integers(depth_);
    for (int64_t output = 0; output < outputs(); ++output) {
      ABSL_RETURN_IF_ERROR(weight.ReadRotated(output, column.data()));
      scales_[output] = QuantizeWeights(column, integers.data());
      std::byte* next =
          data_.get() + output / kPanelColumns * panel_bytes_ + output % kPanelColumns * 4;
      for (int64_t block = 0; block < depth_; block += kIntegerBlock) {
        std::byte* first_line = next;
        uint16_t first_sums[2] = {};
        for (int64_t k = block; k < block + kIntegerBlock; ++k) {
          if (k % 4 == 0) next += kLineBytes;
          next[k % 4] = static_cast<std::byte>(integers[k]);
          first_sums[HalfOf(k)] -= kInputOffset * integers[k];
        }
        std::memcpy(first_line, first_sums, sizeof(first_sums));
        next += kLineBytes;
      }
    }
    return absl::OkStatus();
  }

  RowForm row_form() const override { return {DType::kInt8, depth_, ScalesOfIntegerRow(depth_)}; }

  void Stage(const float* row, float* spare, std::byte* staged, float* scales) const override {
    Rotate(row, spare, inputs());
    QuantizeBlocks(spare, inputs(), reinterpret_cast<uint8_t*>(staged), scales);
    // The totals lack the weights' scale, so those of a huge row would overflow where y does not.
    constexpr float kHuge = 0x1p64F;
    const std::span blocks(scales, row_form().scales - 1);
    const bool huge = std::ranges::any_of(blocks, [](float scale) { return scale > kHuge; });
    scales[blocks.size()] = huge ? kHuge : 1;
    if (!huge) return;
    for (float& scale : blocks) scale /= kHuge;
  }

  absl::Status Multiply(const LinearOperands& operands, Context& context) const override {
    const StripGrid grid = PanelGrid(*this, operands.rows, context.threads);
    return SharePieces(grid.pieces(), Work(operands.rows), context, [&](PieceQueue& queue) {
      while (const std::optional<int64_t> piece = queue.Next()) {
        MultiplyStrip(operands, grid.Rows(*piece), grid.Columns(*piece));
      }
    });
  }

 private:
  void MultiplyStrip(const LinearOperands& operands, Interval rows, Interval strip) const {
    static constexpr std::array<void (*)(const PanelTile&), kIntegerTileRows> kTiles = {
        MultiplyIntegerTile<1>, MultiplyIntegerTile<2>, MultiplyIntegerTile<3>,
        MultiplyIntegerTile<4>};
    const int64_t corner = rows.begin * outputs() + strip.begin;
    const int64_t scales_of_row = row_form().scales;
    const PanelTile first = {
        .x = operands.x + rows.begin * depth_,
        .x_pitch = depth_,
        .depth = depth_,
        .bias = operands.bias + strip.begin,
        .addend = operands.residual == nullptr ? nullptr : operands.residual + corner,
        .y = operands.y + corner,
        .pitch = outputs(),
        .columns = strip.size()};
    for (int64_t column = strip.begin; column < strip.end; column += kPanelColumns) {
      PanelTile tile = AtColumn(first, column - strip.begin);
      tile.weights = data_.get() + column / kPanelColumns * panel_bytes_;
      tile.weight_scales = scales_.data() + column;
      const std::span next =
          WeightsAfter(std::span(tile.weights, panel_bytes_), std::span(data_.get(), bytes_));
      ForEachTile(tile, rows.size(), kIntegerTileRows, depth_ / (4 * kLinesPerFetch), next,
                  [&](PanelTile& each, int64_t row, int64_t height) {
                    each.x_scales = operands.scales + (rows.begin + row) * scales_of_row;
                    kTiles[height - 1](each);
                  });
    }
    ActivateTile(after_, first.y, rows.size(), strip.size(), outputs());
  }

  const int64_t depth_;
  const int64_t panel_bytes_;
  const Activation after_;
  std::vector<float> scales_;
  const size_t bytes_;
  const Buffer data_;
};

void ReserveIntegerPanels(const LinearForm& form, int64_t /*rows*/, Outline& outline) {
  outline.prepared_bytes += BoundedProduct(
      {DivideUp(form.outputs, kPanelColumns), IntegerPanelBytes(form.inputs) + 4 * kPanelColumns});
}

absl::StatusOr<std::unique_ptr<const PackedMatrix>> PackIntegerPanels(const LinearForm& /*form*/,
                                                                      const PlainMatrix& weight,
                                                                      const v1::Fusion& fusion,
                                                                      Context& /*context*/) {
  auto matrix = std::make_unique<IntegerPanels>(weight, fusion);
  ABSL_RETURN_IF_ERROR(matrix->Fill(weight));
  return matrix;
}

}  // namespace

const MatrixMethod kIntegerPanels = {ReserveIntegerPanels, PackIntegerPanels};

}  // namespace kiln::dense
