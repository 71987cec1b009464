#include "core/ops/norm/rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/norm/staging.h"
#include "core/ops/parallel.h"
#include "core/ops/primitive_cache.h"

namespace kiln::norm {
namespace {

constexpr int64_t kLongestDnnlRow = 16 << 10;
constexpr int64_t kMostBlockRows = 512;
// A block that is read more than once, or through a copy, stays in the second-level cache. Any
// other is larger, since starting a primitive costs as much as normalizing a few thousand elements.
constexpr int64_t kCachedBlockElements = 32 << 10;
constexpr int64_t kStreamedBlockElements = 128 << 10;

int64_t BlockRows(int64_t elements, int64_t length) {
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(elements / length, 1, kMostBlockRows));
}

bool DnnlComputes(const Attributes& norm, int64_t length) {
  return length <= kLongestDnnlRow && !norm.epsilon_outside_sqrt &&
         (norm.centered || !norm.backward());
}

// Whether FP32 is enough for a row: its mean is within 8 deviations of 0, and its squares are far
// from both ends of the type's range. A NaN is not ordinary.
bool IsOrdinary(const Attributes& norm, float mean, float variance) {
  return mean * mean <= 64 * variance && variance < 1e30F && variance + norm.epsilon > 1e-30F;
}

Statistics Measure(const Attributes& norm, const float* row, int64_t length) {
  Moments moments;
  moments.Add(row, length);
  const auto [mean, variance] = moments.statistics();
  return norm.centered ? Statistics{mean, variance} : Statistics{0, variance + mean * mean};
}

Primitive Compile(int64_t rows, int64_t length, unsigned flags, float epsilon, bool backward) {
  const dnnl::memory::desc data({rows, length}, DnnlType(DType::kFp32), {length, 1});
  const auto options = static_cast<dnnl::normalization_flags>(flags);
  // Training, because only that returns the statistics.
  const dnnl::layer_normalization_forward::primitive_desc forward(
      CpuEngine(), dnnl::prop_kind::forward_training, data, data, epsilon, options,
      SharedAttributes());
  if (!backward) return {forward, static_cast<size_t>((32 << 10) + 12 * length)};
  // oneDNN's backward_data refuses gamma.
  return {dnnl::layer_normalization_backward::primitive_desc(CpuEngine(), dnnl::prop_kind::backward,
                                                             data, data, data, epsilon, options,
                                                             forward, SharedAttributes()),
          static_cast<size_t>((48 << 10) + 24 * length)};
}

// One thread's way to the job's primitive for a block of any size.
class Blocks {
 public:
  explicit Blocks(const Job& job) : job_(job) {}

  // With the weights bound. Good until the next call.
  Execution& For(int64_t rows) {
    if (rows == rows_) return *execution_;
    const Attributes& norm = job_.norm;
    const int64_t length = job_.x.shape().back();
    const unsigned flags =
        (job_.gamma != nullptr ? dnnl_use_scale : 0) | (job_.beta != nullptr ? dnnl_use_shift : 0) |
        (norm.use_global_stats ? dnnl_use_global_stats : 0) | (norm.centered ? 0 : dnnl_rms_norm);
    execution_.reset();
    primitive_ = job_.context.primitives.Get(
        {"layer_norm",
         {rows, length, flags, std::bit_cast<int32_t>(norm.epsilon), norm.backward()}},
        [&] { return Compile(rows, length, flags, norm.epsilon, norm.backward()); });
    execution_.emplace(*primitive_, job_.context.buffers);
    if (job_.gamma != nullptr) execution_->Bind(DNNL_ARG_SCALE, job_.gamma);
    if (job_.beta != nullptr && !norm.backward()) execution_->Bind(DNNL_ARG_SHIFT, job_.beta);
    rows_ = rows;
    return *execution_;
  }

 private:
  const Job& job_;
  int64_t rows_ = 0;
  std::shared_ptr<const Primitive> primitive_;
  std::optional<Execution> execution_;
};

void Forward(const Job& job, int64_t begin, int64_t end) {
  const Attributes& norm = job.norm;
  const int64_t length = job.x.shape().back();
  const bool on_dnnl = DnnlComputes(norm, length);
  // A row that turns out not to be ordinary is done again, so it must outlive its first result.
  const bool copy = on_dnnl && !norm.use_global_stats && job.x.buffer() == job.result.buffer();
  const bool staged = copy || job.x.dtype() != DType::kFp32;
  const int64_t block = BlockRows(staged ? kCachedBlockElements : kStreamedBlockElements, length);
  const int64_t capacity = std::min(block, end - begin) * length;
  Source source(job.x, capacity, job.context.buffers, copy);
  Sink sink(job.result, capacity, job.context.buffers);
  Blocks blocks(job);
  std::array<float, kMostBlockRows> means = {};
  std::array<float, kMostBlockRows> variances;

  ForEachBlock(begin, end, block, [&](int64_t start, int64_t rows) {
    const float* x = source.Read(start * length, rows * length);
    sink.Write(start * length, rows * length, [&](float* y) {
      if (on_dnnl) {
        const bool given = norm.use_global_stats;
        Execution& execution = blocks.For(rows);
        if (norm.centered)
          execution.Bind(DNNL_ARG_MEAN, given ? job.given_mean + start : &means[0]);
        execution.Bind(DNNL_ARG_VARIANCE, given ? job.given_variance + start : &variances[0]);
        execution.Bind(DNNL_ARG_SRC, x).Bind(DNNL_ARG_DST, y).Run();
        if (given) return;
        if (job.mean != nullptr) std::copy_n(means.begin(), rows, job.mean + start);
        if (job.variance != nullptr) std::copy_n(variances.begin(), rows, job.variance + start);
      }
      for (int64_t i = 0; i < rows; ++i) {
        if (on_dnnl && IsOrdinary(norm, means[i], variances[i])) continue;
        const float* row = x + i * length;
        const Affine h =
            norm.Normalizer(job.Resolve(start + i, [&] { return Measure(norm, row, length); }));
        Apply(h, job.gamma, job.beta, row, y + i * length, length);
      }
    });
  });
}

// One thread's part of a backward run.
class Backward {
 public:
  Backward(const Job& job, ChannelSums& sums)
      : job_(job),
        length_(job.x.shape().back()),
        sums_(sums),
        blocks_(job),
        spare_(job.context.buffers.Allocate(2 * length_ * sizeof(float))) {}

  void Run(int64_t begin, int64_t end) {
    const int64_t block = BlockRows(kCachedBlockElements, length_);
    const int64_t capacity = std::min(block, end - begin) * length_;
    Source x(job_.x, capacity, job_.context.buffers);
    Source dy(*job_.diff_y, capacity, job_.context.buffers);
    Sink sink(job_.result, capacity, job_.context.buffers);
    ForEachBlock(begin, end, block, [&](int64_t start, int64_t rows) {
      const int64_t offset = start * length_;
      const int64_t count = rows * length_;
      sink.Write(offset, count, [&](float* dx) {
        Block(start, rows, x.Read(offset, count), dy.Read(offset, count), dx);
      });
    });
  }

 private:
  // oneDNN takes each run of ordinary rows.
  void Block(int64_t start, int64_t rows, const float* x, const float* dy, float* dx) {
    const Attributes& norm = job_.norm;
    int64_t done = 0;
    const auto run_up_to = [&](int64_t end) {
      ForEachBlock(done, end, rows, [&](int64_t i, int64_t count) {
        Ordinary(i, count, x + i * length_, dy + i * length_, dx + i * length_);
      });
      done = end + 1;
    };
    for (int64_t i = 0; i < rows; ++i) {
      const Statistics statistics =
          job_.Resolve(start + i, [&] { return Measure(norm, x + i * length_, length_); });
      means_[i] = static_cast<float>(statistics.mean);
      variances_[i] = static_cast<float>(statistics.variance);
      if (DnnlComputes(norm, length_) && IsOrdinary(norm, means_[i], variances_[i])) continue;
      run_up_to(i);
      Careful(norm.Normalizer(statistics), x + i * length_, dy + i * length_, dx + i * length_);
    }
    run_up_to(rows);
  }

  void Ordinary(int64_t first, int64_t rows, const float* x, const float* dy, float* dx) {
    float* diff_beta = Floats(spare_);
    float* diff_gamma = diff_beta + length_;
    Execution& execution = blocks_.For(rows);
    if (job_.beta != nullptr) execution.Bind(DNNL_ARG_DIFF_SHIFT, diff_beta);
    if (job_.gamma != nullptr) execution.Bind(DNNL_ARG_DIFF_SCALE, diff_gamma);
    execution.Bind(DNNL_ARG_MEAN, &means_[first]).Bind(DNNL_ARG_VARIANCE, &variances_[first]);
    execution.Bind(DNNL_ARG_SRC, x).Bind(DNNL_ARG_DIFF_DST, dy).Bind(DNNL_ARG_DIFF_SRC, dx).Run();
    if (job_.diff_beta != nullptr) Accumulate(diff_beta, sums_.first.data());
    if (job_.diff_gamma != nullptr) Accumulate(diff_gamma, sums_.second.data());
  }

  void Accumulate(const float* terms, double* sums) const {
#pragma omp simd
    for (int64_t c = 0; c < length_; ++c) sums[c] += terms[c];
  }

  void Careful(Affine h, const float* x, const float* dy, float* dx) {
    float* spare = Floats(spare_);
    if (job_.diff_gamma != nullptr || job_.diff_beta != nullptr) {
      Apply(h, nullptr, nullptr, x, spare, length_);
      SumColumnGradients(nullptr, spare, dy, 1, length_, sums_.first.data(), sums_.second.data());
    }
    if (job_.norm.use_global_stats) {
      return Apply({.scale = h.scale}, job_.gamma, nullptr, dy, dx, length_);
    }
    Apply({}, job_.gamma, nullptr, dy, spare, length_);
    const GradientSums sums = SumGradient(h, x, spare, length_);
    const GradientSums means = {job_.norm.centered ? sums.dy / length_ : 0, sums.dy_h / length_};
    Backpropagate(h, 1, means, x, spare, dx, length_);
  }

  const Job& job_;
  const int64_t length_;
  ChannelSums& sums_;
  Blocks blocks_;
  const Buffer spare_;  // Two rows.
  std::array<float, kMostBlockRows> means_;
  std::array<float, kMostBlockRows> variances_;
};

Scratch RowScratch(const Attributes& norm, const TensorSpec& x, int64_t length) {
  const size_t row = length * sizeof(float);
  const size_t block =
      std::min(BlockRows(kCachedBlockElements, length), x.elements() / length) * row;
  const size_t statistics = 16 << 10;  // In oneDNN's scratchpad, with its padding.
  const bool fp32 = x.dtype == DType::kFp32;
  if (!norm.backward()) return {.per_thread = (fp32 ? 1 : 2) * block + statistics};
  // Two spare rows, two of FP64 sums, and four in oneDNN's scratchpad.
  return {.per_thread = (fp32 ? 0 : 3) * block + 10 * row + statistics};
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

void NormalizeRows(const Job& job) {
  const int64_t length = job.x.shape().back();
  const int64_t rows = job.x.elements() / length;
  if (!job.norm.backward()) {
    return ParallelFor(job.threads(), rows,
                       [&](int64_t begin, int64_t end) { Forward(job, begin, end); });
  }
  ParallelSum(job.threads(), rows, length, [&](int64_t begin, int64_t end, ChannelSums& sums) {
    Backward(job, sums).Run(begin, end);
  }).StoreAsGradients(job);
}

}  // namespace kiln::norm
