#include "core/ops/norm/args.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/parallel.h"
#include "core/tensor/convert.h"

namespace kiln::norm {
namespace {

// About 15 microseconds of work.
constexpr int64_t kElementsWorthAThread = 96 << 10;

// A power of two, which most teams of threads divide evenly. A part has enough elements for each
// channel that its own sums cost little time and memory.
int64_t PartsOfSum(int64_t elements, int64_t channels) {
  const int64_t least = std::max(kElementsWorthAThread, 32 * channels);
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(elements / least, 1, 64));
}

// The elements of an FP32 tensor, or null if there is none of this name.
float* Find(const NamedTensors& tensors, std::string_view name) {
  const Tensor* tensor = tensors.Find(name);
  return tensor == nullptr ? nullptr : reinterpret_cast<float*>(tensor->buffer().get());
}

// Gamma and beta, or their gradients, whether they are apart or are the two rows of one tensor.
std::pair<float*, float*> FindPair(const NamedTensors& tensors, std::string_view gamma,
                                   std::string_view beta, std::string_view packed) {
  float* rows = Find(tensors, packed);
  if (rows == nullptr) return {Find(tensors, gamma), Find(tensors, beta)};
  return {rows, rows + tensors.at(packed).shape().back()};
}

// A NaN may come from a NaN in x, and then spoils only its own row. In a weight it is a fault.
absl::Status CheckVariance(const Attributes& norm, std::string_view name, const Tensor& tensor,
                           bool allow_nan) {
  const std::span<const float> values = tensor.values<float>();
  const auto bad = std::ranges::find_if(values, [&](float variance) {
    if (std::isnan(variance)) return !allow_nan;
    return variance + norm.epsilon <= 0 || (norm.epsilon_outside_sqrt && variance < 0);
  });
  if (bad == values.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      name, "[", bad - values.begin(), "] is ", *bad, " and epsilon is ", norm.epsilon, ", but ",
      norm.epsilon_outside_sqrt ? "sqrt(variance)" : "variance", " + epsilon must be above 0"));
}

// Every row reads a weight, so it must not straddle cache lines, as it may where a file put it.
Tensor AlignedFp32(const Tensor& weight) {
  Tensor fp32 = Convert(weight, DType::kFp32);
  if (reinterpret_cast<uintptr_t>(fp32.buffer().get()) % 64 == 0) return fp32;
  return Tensor::CopyOf(fp32.spec(), fp32.buffer().get());
}

class NormKernel : public Kernel {
 public:
  NormKernel(const Attributes& norm, NamedTensors weights, std::function<void(const Args&)> compute)
      : norm_(norm), weights_(std::move(weights)), compute_(std::move(compute)) {
    std::tie(gamma_, beta_) = FindPair(weights_, "gamma", "beta", "scale_shift");
    if (norm_.running && norm_.use_global_stats && !norm_.backward()) Fold();
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    NamedTensors given;
    if (norm_.running && norm_.use_global_stats) {
      given = {{"mean", weights_.at("running_mean")}, {"variance", weights_.at("running_var")}};
    } else if (const Tensor* variance = inputs.Find("variance")) {
      if (norm_.centered) given.Add("mean", Convert(inputs.at("mean"), DType::kFp32));
      given.Add("variance", Convert(*variance, DType::kFp32));
      ABSL_RETURN_IF_ERROR(CheckVariance(norm_, "variance", given.at("variance"), true));
    }
    const bool empty = inputs.at("x").elements() == 0;
    for (auto& [name, output] : outputs) {
      if (const Tensor* statistic = given.Find(name)) {
        std::ranges::copy(statistic->bytes(), output.mutable_bytes().begin());
      } else if (empty) {
        std::ranges::fill(output.mutable_bytes(), std::byte{0});
      }
    }
    if (empty) return absl::OkStatus();

    const auto [diff_gamma, diff_beta] =
        FindPair(outputs, "diff_gamma", "diff_beta", "diff_scale_shift");
    compute_({.norm = norm_,
              .context = context,
              .x = inputs.at("x"),
              .diff_y = inputs.Find("diff_y"),
              .result = outputs[0].value,
              .gamma = gamma_,
              .beta = beta_,
              .given_mean = Find(given, "mean"),
              .given_variance = Find(given, "variance"),
              .folded = folded_ ? &*folded_ : nullptr,
              .mean = Find(outputs, "mean"),
              .variance = Find(outputs, "variance"),
              .diff_gamma = diff_gamma,
              .diff_beta = diff_beta});
    return absl::OkStatus();
  }

 private:
  void Fold() {
    const std::span<const float> mean = weights_.at("running_mean").values<float>();
    const std::span<const float> variance = weights_.at("running_var").values<float>();
    folded_.emplace(mean.size());
    for (size_t c = 0; c < mean.size(); ++c) {
      const Affine h = norm_.Normalizer({mean[c], variance[c]});
      folded_->Set(c, h.Then(gamma_ == nullptr ? 1 : gamma_[c], beta_ == nullptr ? 0 : beta_[c]));
    }
  }

  const Attributes norm_;
  const NamedTensors weights_;  // In FP32.
  const std::function<void(const Args&)> compute_;
  const float* gamma_;
  const float* beta_;
  std::optional<Affines> folded_;
};

}  // namespace

int Args::threads() const {
  return ThreadsFor(x.elements(), context.threads, kElementsWorthAThread);
}

void ChannelSums::StoreAsGradients(const Args& args) const {
  if (args.diff_beta != nullptr) std::ranges::copy(first, args.diff_beta);
  if (args.diff_gamma != nullptr) std::ranges::copy(second, args.diff_gamma);
}

ChannelSums ParallelSum(
    const Args& args, int64_t count, int64_t channels,
    absl::FunctionRef<void(int64_t begin, int64_t end, ChannelSums& sums)> work) {
  const int64_t parts = std::min(count, PartsOfSum(args.x.elements(), channels));
  std::vector<ChannelSums> sums(parts, ChannelSums(0));
  ParallelFor(args.threads(), parts, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      sums[part] = ChannelSums(channels);
      work(count * part / parts, count * (part + 1) / parts, sums[part]);
    }
  });
  for (int64_t part = 1; part < parts; ++part) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      sums[0].first[c] += sums[part].first[c];
      sums[0].second[c] += sums[part].second[c];
    }
  }
  return std::move(sums[0]);
}

size_t ParallelSumBytes(int64_t elements, int64_t channels) {
  return PartsOfSum(elements, channels) * (sizeof(ChannelSums) + 2 * sizeof(double) * channels);
}

absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const Attributes& norm, const NamedTensors& weights,
                                                std::function<void(const Args&)> compute) {
  NamedTensors fp32;
  for (const auto& [name, tensor] : weights) fp32.Add(name, AlignedFp32(tensor));
  if (norm.running && norm.use_global_stats) {
    ABSL_RETURN_IF_ERROR(CheckVariance(norm, "running_var", fp32.at("running_var"), false));
  }
  return std::make_unique<NormKernel>(norm, std::move(fp32), std::move(compute));
}

}  // namespace kiln::norm
