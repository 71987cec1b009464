// One run of a norm, with its tensors found and checked, and the Kernel that sets it up.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/ops/norm/attributes.h"
#include "core/ops/op.h"

namespace kiln::norm {

// An array is null if the run has no such tensor. Threads may share them.
struct Args {
  // Statistic `index` as the caller gave it.
  Statistics Given(int64_t index) const {
    return {given_mean == nullptr ? 0 : given_mean[index], given_variance[index]};
  }

  // That; or if none is given, what `measure()` returns, which is also stored if statistics are
  // among the outputs.
  template <typename Measure>
  Statistics Resolve(int64_t index, Measure measure) const {
    if (given_variance != nullptr) return Given(index);
    const Statistics statistics = measure();
    if (mean != nullptr) mean[index] = static_cast<float>(statistics.mean);
    if (variance != nullptr) variance[index] = static_cast<float>(statistics.variance);
    return statistics;
  }

  float Gamma(int64_t channel) const { return gamma == nullptr ? 1 : gamma[channel]; }
  float Beta(int64_t channel) const { return beta == nullptr ? 0 : beta[channel]; }

  // As many of the context's threads as x is large enough to keep busy.
  int threads() const;

  const Attributes& norm;
  Context& context;
  // Never empty.
  const Tensor& x;
  const Tensor* diff_y = nullptr;
  // y, which may lie over x; or diff_x, which may lie over diff_y.
  Tensor& result;

  const float* gamma = nullptr;
  const float* beta = nullptr;
  const float* given_mean = nullptr;
  const float* given_variance = nullptr;
  // Running statistics, gamma and beta in one, for a forward run that uses the first.
  const Affines* folded = nullptr;

  float* mean = nullptr;
  float* variance = nullptr;
  float* diff_gamma = nullptr;
  float* diff_beta = nullptr;
};

// Two sums for each channel. As gradients, they are beta's and gamma's.
struct ChannelSums {
  explicit ChannelSums(int64_t channels) : first(channels), second(channels) {}

  void StoreAsGradients(const Args& args) const;

  std::vector<double> first, second;
};

// Cuts [0, count) into parts, has `work` add each to sums of its own, and returns their total. The
// parts follow from the size of x alone, so the total does not depend on the number of threads.
ChannelSums ParallelSum(
    const Args& args, int64_t count, int64_t channels,
    absl::FunctionRef<void(int64_t begin, int64_t end, ChannelSums& sums)> work);

// What that allocates for an x of so many elements.
size_t ParallelSumBytes(int64_t elements, int64_t channels);

// A kernel that hands each run to `compute`, but for those on an empty x.
absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Attributes& norm, const NamedTensors& weights,
                                                std::function<void(const Args&)> compute);

}  // namespace kiln::norm
