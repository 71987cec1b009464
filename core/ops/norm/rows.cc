#include "core/ops/norm/rows.h"

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/norm/row_primitive.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::norm {
namespace {

constexpr int64_t kLongestDnnlRow = 16 << 10;
constexpr int64_t kMostBlockRows = 1024;

// A block is measured and then normalized, and stays in a cache meanwhile: the first level, or the
// second for oneDNN, since starting a primitive costs as much as normalizing 20,000 elements.
constexpr int64_t kBlockElements = 4 << 10;
constexpr int64_t kDnnlBlockElements = 96 << 10;

// The most rows whose share of the weights' gradients is summed in FP32.
constexpr int64_t kMostRowsSummed = 128;

bool RunsOnDnnl(const Attributes& norm, int64_t length) {
  return norm.centered && !norm.backward() && length <= kLongestDnnlRow;
}

int64_t BlockRows(const Attributes& norm, int64_t length) {
  int64_t elements = RunsOnDnnl(norm, length) ? kDnnlBlockElements : kBlockElements;
  // diff_y and the weights' gradients share the cache too.
  if (norm.backward()) elements /= 4;
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(elements / length, 1, kMostBlockRows));
}

// A block of x in FP32, with the statistics of each row.
struct Block {
  int64_t offset;
  int64_t count;
  const float* x;
  std::span<const Statistics> rows;
};

// One thread's rows.
class Rows {
 public:
  Rows(const Args& args, int64_t begin, int64_t end)
      : args_(args),
        length_(args.x.shape().back()),
        begin_(begin),
        end_(end),
        block_(std::min<int64_t>(BlockRows(args.norm, length_),
                                 std::bit_floor<uint64_t>(end - begin))),
        capacity_(block_ * length_) {}

  void Forward() const {
    if (RunsOnDnnl(args_.norm, length_)) {
      RowPrimitive primitive(args_, block_);
      return Transform(
          [&](const Block& block, float* y) { primitive.Run(block.rows, block.x, y); });
    }
    std::vector<Affine> h(block_);
    Transform([&](const Block& block, float* y) {
      // All first, so that no row waits for its square root.
      std::ranges::transform(block.rows, h.begin(),
                             [&](Statistics row) { return args_.norm.Normalizer(row); });
      for (size_t i = 0; i < block.rows.size(); ++i) {
        Apply(h[i], args_.gamma, args_.beta, block.x + i * length_, y + i * length_, length_);
      }
    });
  }

  void Backward(ChannelSums& sums) const {
    const Attributes& norm = args_.norm;
    AlignedFloats diff_beta(length_);
    AlignedFloats diff_gamma(length_);
    const AlignedFloats ones(args_.gamma == nullptr ? length_ : 0, 1);
    const float* gamma = args_.gamma == nullptr ? ones.data() : args_.gamma;
    const double share = 1.0 / length_;
    std::vector<Affine> h(block_);
    std::vector<GradientSums> means(block_);
    int64_t rows_done = 0;
    Fp32Reader diff_y(*args_.diff_y, capacity_, args_.context.buffers);
    // Each step is taken for the whole block, so that no row waits for its square root or its sums.
    Transform([&](const Block& block, float* dx) {
      const float* dy = diff_y.Read(block.offset, block.count);
      std::ranges::transform(block.rows, h.begin(),
                             [&](Statistics row) { return norm.Normalizer(row); });
      for (int64_t i = 0, at = 0; at < block.count; ++i, at += length_) {
        const GradientSums row = SumRowGradient(h[i], gamma, block.x + at, dy + at,
                                                diff_gamma.data(), diff_beta.data(), length_);
        means[i] = {norm.centered ? row.dy * share : 0,
                    row.dy_h * share * norm.DivisorSlope(block.rows[i].variance)};
        ++rows_done;
        if (rows_done % kMostRowsSummed == 0 || rows_done == end_ - begin_) {
          Drain(diff_beta, sums.first);
          Drain(diff_gamma, sums.second);
        }
      }
      for (int64_t i = 0, at = 0; at < block.count; ++i, at += length_) {
        if (norm.use_global_stats) {
          Apply({.scale = h[i].scale}, gamma, nullptr, dy + at, dx + at, length_);
        } else {
          BackpropagateRow(h[i], gamma, means[i], block.x + at, dy + at, dx + at, length_);
        }
      }
    });
  }

 private:
  // Calls `fill(block, result)` for each block.
  template <typename Fill>
  void Transform(Fill fill) const {
    Fp32Reader source(args_.x, capacity_, args_.context.buffers);
    Fp32Writer sink(args_.result, capacity_, args_.context.buffers);
    std::vector<Statistics> storage(block_);
    for (int64_t start = begin_; start < end_; start += block_) {
      const int64_t rows = std::min(block_, end_ - start);
      const int64_t offset = start * length_;
      const int64_t count = rows * length_;
      const float* x = source.Read(offset, count);
      const std::span statistics(storage.data(), rows);
      if (args_.given_variance == nullptr) MeasureRows(x, length_, args_.norm.centered, statistics);
      if (args_.given_variance != nullptr || args_.variance != nullptr) {
        for (int64_t i = 0; i < rows; ++i) {
          statistics[i] = args_.Resolve(start + i, [&] { return statistics[i]; });
        }
      }
      sink.Write(offset, count,
                 [&](float* result) { fill(Block{offset, count, x, statistics}, result); });
    }
  }

  static void Drain(AlignedFloats& terms, std::vector<double>& sums) {
#pragma omp simd
    for (size_t c = 0; c < terms.size(); ++c) sums[c] += terms[c];
    std::ranges::fill(terms, 0);
  }

  const Args& args_;
  const int64_t length_, begin_, end_, block_, capacity_;
};

Scratch RowScratch(const Attributes& norm, const TensorSpec& x, int64_t length) {
  const size_t row = length * sizeof(float);
  const size_t block = std::min(BlockRows(norm, length), x.elements() / length) * row;
  const size_t staged = x.dtype == DType::kFp32 ? 0 : block;
  const size_t statistics = 48 << 10;  // With oneDNN's scratchpad, and padding.
  // Backward, three rows of FP32 and two of FP64.
  return {.per_thread = statistics + (norm.backward() ? 3 * staged + 7 * row : 2 * staged)};
}

}  // namespace

absl::StatusOr<Outline> InferRows(const Attributes& norm, const NamedSpecs& tensors,
                                  const OpLimits& limits) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckInput(norm, x, 1));
  if (x.shape.back() > limits.normalized_length) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the last axis of x ", FormatShape(x.shape), " has ", x.shape.back(),
                     " elements, but --max-normalized-length is ", limits.normalized_length));
  }
  return Infer(norm, tensors,
               {.channel_axis = x.rank() - 1,
                .statistics = Shape(x.shape.begin(), x.shape.end() - 1),
                .scratch = RowScratch});
}

void NormalizeRows(const Args& args) {
  const int64_t length = args.x.shape().back();
  const int64_t rows = args.x.elements() / length;
  if (!args.norm.backward()) {
    return ParallelFor(args.threads(), rows,
                       [&](int64_t begin, int64_t end) { Rows(args, begin, end).Forward(); });
  }
  ParallelSum(args.threads(), rows, length, [&](int64_t begin, int64_t end, ChannelSums& sums) {
    Rows(args, begin, end).Backward(sums);
  }).StoreAsGradients(args);
}

}  // namespace kiln::norm
