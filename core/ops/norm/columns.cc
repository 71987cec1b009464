#include "core/ops/norm/columns.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/ops/norm/result_writer.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::norm {
namespace {

// A block stays in the second-level cache.
constexpr int64_t kColumnBlockElements = 32 << 10;

// Shorter rows are joined, so that vectors are full and loops are long.
constexpr int64_t kShortestTurn = 64;

int64_t BlockRows(int64_t width) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(kColumnBlockElements / width, 1));
}

class Columns {
 public:
  Columns(const Args& args, int64_t width)
      : args_(args),
        buffers_(args.context.buffers),
        width_(width),
        rows_(args.x.elements() / width),
        block_(BlockRows(width)),
        capacity_(std::min(block_, rows_) * width) {}

  void Forward() const {
    if (args_.folded != nullptr) return Transform(*args_.folded, args_.x);
    Affines f = Normalizers();
    for (int64_t c = 0; c < width_; ++c) f.Set(c, f[c].Then(args_.Gamma(c), args_.Beta(c)));
    Transform(f, args_.x);
  }

  void Backward() const {
    const Affines h = Normalizers();
    const ChannelSums sums =
        ParallelSum(args_, rows_, width_, [&](int64_t begin, int64_t end, ChannelSums& part) {
          ForEachPair(begin, end, [&](int64_t, int64_t rows, const float* x, const float* dy) {
            SumColumnGradients(h, x, dy, rows, width_, part.first.data(), part.second.data());
          });
        });
    sums.StoreAsGradients(args_);

    // dx = g(dy) - h(x) * slopes.
    const double share = args_.norm.use_global_stats ? 0 : 1.0 / rows_;
    Affines g(width_);
    std::vector<float> slopes(width_);
    for (int64_t c = 0; c < width_; ++c) {
      g.scale[c] = h.scale[c] * args_.Gamma(c);
      if (share == 0) continue;
      g.center[c] = static_cast<float>(sums.first[c] * share);
      slopes[c] = static_cast<float>(sums.second[c] * share * g.scale[c]);
    }
    if (share == 0) return Transform(g, *args_.diff_y);
    ParallelFor(args_.threads(), rows_, [&](int64_t begin, int64_t end) {
      ResultWriter sink(args_, capacity_);
      ForEachPair(begin, end, [&](int64_t start, int64_t rows, const float* x, const float* dy) {
        sink.Write(start * width_, rows * width_,
                   [&](Output dx) { BackpropagateColumns(h, g, slopes.data(), x, dy, dx, rows); });
      });
    });
  }

 private:
  // Calls `visit(start, rows, x, dy)` on each block of the rows [begin, end).
  template <typename Visit>
  void ForEachPair(int64_t begin, int64_t end, Visit visit) const {
    Fp32Reader x(args_.x, capacity_, buffers_);
    Fp32Reader dy(*args_.diff_y, capacity_, buffers_);
    ForEachBlock(begin, end, block_, [&](int64_t start, int64_t rows) {
      visit(start, rows, x.Read(start * width_, rows * width_),
            dy.Read(start * width_, rows * width_));
    });
  }

  Affines Normalizers() const {
    // Measuring from the first row cancels a large mean before it is squared.
    Fp32Reader first_row(args_.x, width_, buffers_);
    const float* origin = first_row.Read(0, width_);
    const ChannelSums sums = args_.given_variance == nullptr ? SumFrom(origin) : ChannelSums(0);
    Affines h(width_);
    for (int64_t c = 0; c < width_; ++c) {
      h.Set(c, args_.norm.Normalizer(args_.Resolve(c, [&] {
        const double offset = sums.first[c] / rows_;
        return Statistics{origin[c] + offset, sums.second[c] / rows_ - offset * offset};
      })));
    }
    return h;
  }

  ChannelSums SumFrom(const float* origin) const {
    return ParallelSum(args_, rows_, width_, [&](int64_t begin, int64_t end, ChannelSums& sums) {
      Fp32Reader x(args_.x, capacity_, buffers_);
      ForEachBlock(begin, end, block_, [&](int64_t start, int64_t rows) {
        SumColumns(origin, x.Read(start * width_, rows * width_), rows, width_, sums.first.data(),
                   sums.second.data());
      });
    });
  }

  // result = f(input).
  void Transform(const Affines& f, const Tensor& input) const {
    if (width_ >= kShortestTurn) return TransformInTurns(f, input);
    // A power of two divides a block, and from 16 on it leaves no vector partly filled.
    const int64_t joined =
        std::max<int64_t>(std::bit_floor<uint64_t>(4 * kShortestTurn / width_), 16);
    Affines repeated(std::min(rows_, joined) * width_);
    for (int64_t row = 0; row < std::ssize(repeated.center); row += width_) {
      std::ranges::copy(f.center, &repeated.center[row]);
      std::ranges::copy(f.scale, &repeated.scale[row]);
      std::ranges::copy(f.shift, &repeated.shift[row]);
    }
    TransformInTurns(repeated, input);
  }

  // `f` covers some whole rows.
  void TransformInTurns(const Affines& f, const Tensor& input) const {
    ParallelFor(args_.threads(), rows_, [&](int64_t begin, int64_t end) {
      Fp32Reader source(input, capacity_, buffers_);
      ResultWriter sink(args_, capacity_);
      ForEachBlock(begin, end, block_, [&](int64_t start, int64_t rows) {
        const float* x = source.Read(start * width_, rows * width_);
        sink.Write(start * width_, rows * width_,
                   [&](Output y) { ApplyInTurn(f, x, y, rows * width_); });
      });
    });
  }

  const Args& args_;
  BufferPool& buffers_;
  const int64_t width_, rows_, block_, capacity_;
};

}  // namespace

Scratch ColumnScratch(const Attributes& /*norm*/, const TensorSpec& x, int64_t channels) {
  const size_t row = channels * sizeof(float);
  const size_t block = std::min(BlockRows(channels), x.elements() / channels) * row;
  // All share two Affines, two more rows, the Affines of joined rows, and the sums.
  return {.per_thread = (x.dtype == DType::kFp32 ? 0 : 3) * block,
          .shared = 8 * row + (32 << 10) + ParallelSumBytes(x.elements(), channels)};
}

void NormalizeColumns(const Args& args, int64_t channels) {
  const Columns columns(args, channels);
  args.norm.backward() ? columns.Backward() : columns.Forward();
}

}  // namespace kiln::norm
