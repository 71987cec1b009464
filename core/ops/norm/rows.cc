#include "core/ops/norm/rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/norm/result_writer.h"
#include "core/ops/norm/row_arithmetic.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::norm {
namespace {

// A block of rows is converted, measured and normalized, and stays in the first-level cache
// meanwhile. Backward, diff_y and the weights' gradients share that cache too.
constexpr int64_t kForwardBlockElements = 4 << 10;
constexpr int64_t kBackwardBlockElements = 2 << 10;

// The most rows whose share of the weights' gradients is summed in FP32.
constexpr int64_t kMostRowsSummed = 128;
static_assert(kMostRowsSummed % kMostGradientRows == 0);

int64_t BlockRows(const Attributes& norm, int64_t length) {
  if (length > kLongestSum) return 1;
  return std::bit_floor<uint64_t>(
      norm.backward() ? std::clamp<int64_t>(kBackwardBlockElements / length, 2, kMostGradientRows)
                      : std::max<int64_t>(kForwardBlockElements / length, kRowsTogether));
}

void ForwardOverRows(const Args& args, int64_t begin, int64_t end) {
  const int64_t length = args.x.shape().back();
  const RowNorm f = {args.norm, length, args.gamma, args.beta};
  // FP32 needs no converting, and so no blocks.
  const int64_t block = args.x.dtype() == DType::kFp32
                            ? end - begin
                            : std::min(BlockRows(args.norm, length), end - begin);
  Fp32Reader source(args.x, block * length, args.context.buffers);
  ResultWriter sink(args, block * length);
  for (int64_t start = begin; start < end; start += block) {
    const int64_t rows = std::min(block, end - start);
    const float* x = source.Read(start * length, rows * length);
    sink.Write(start * length, rows * length, [&](Output y) {
      if (args.given_variance == nullptr) {
        const auto from_start = [&](float* all) { return all == nullptr ? nullptr : all + start; };
        return MeasureAndNormalizeRows(f, x, rows, y, from_start(args.mean),
                                       from_start(args.variance));
      }
      for (int64_t i = 0; i < rows; ++i) {
        Apply(args.norm.Normalizer(args.Given(start + i)), f.gamma, f.beta, x + i * length,
              y + i * length, length);
      }
    });
  }
}

void Drain(AlignedFloats& terms, std::vector<double>& sums) {
#pragma omp simd
  for (size_t c = 0; c < terms.size(); ++c) sums[c] += terms[c];
  std::ranges::fill(terms, 0);
}

void BackwardOverRows(const Args& args, int64_t begin, int64_t end, ChannelSums& sums) {
  const int64_t length = args.x.shape().back();
  const AlignedFloats ones(args.gamma == nullptr ? length : 0, 1);
  const RowNorm f = {args.norm, length, args.gamma == nullptr ? ones.data() : args.gamma, nullptr};
  AlignedFloats diff_beta(length);
  AlignedFloats diff_gamma(length);
  const int64_t block = std::min(BlockRows(args.norm, length), end - begin);
  Fp32Reader x_source(args.x, block * length, args.context.buffers);
  Fp32Reader dy_source(*args.diff_y, block * length, args.context.buffers);
  ResultWriter sink(args, block * length);
  std::array<Statistics, kMostGradientRows> storage;
  for (int64_t start = begin; start < end; start += block) {
    const int64_t rows = std::min(block, end - start);
    const float* x = x_source.Read(start * length, rows * length);
    const float* dy = dy_source.Read(start * length, rows * length);
    const std::span statistics(storage.data(), rows);
    if (args.given_variance == nullptr) {
      MeasureRows(x, length, args.norm.centered, statistics);
    } else {
      for (int64_t i = 0; i < rows; ++i) statistics[i] = args.Given(start + i);
    }
    sink.Write(start * length, rows * length, [&](Output dx) {
      BackpropagateRows(f, statistics, x, dy, dx, diff_gamma.data(), diff_beta.data());
    });
    if (start + rows == end || (start + rows - begin) % kMostRowsSummed == 0) {
      Drain(diff_beta, sums.first);
      Drain(diff_gamma, sums.second);
    }
  }
}

Scratch RowScratch(const Attributes& norm, const TensorSpec& x, int64_t length) {
  const size_t row = length * sizeof(float);
  const size_t block = std::min(BlockRows(norm, length), x.elements() / length) * row;
  const size_t staged = x.dtype == DType::kFp32 ? 0 : block;
  if (!norm.backward()) return {.per_thread = 2 * staged};
  return {.per_thread = 3 * staged + 3 * row, .shared = ParallelSumBytes(x.elements(), length)};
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
                       [&](int64_t begin, int64_t end) { ForwardOverRows(args, begin, end); });
  }
  ParallelSum(args, rows, length, [&](int64_t begin, int64_t end, ChannelSums& sums) {
    BackwardOverRows(args, begin, end, sums);
  }).StoreAsGradients(args);
}

}  // namespace kiln::norm
