#include "core/ops/attention/head_staging.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/parallel.h"

namespace kiln::dense {
namespace {

float RotaryTheta(const v1::Attention::Rotary& rotary) {
  return rotary.has_theta() ? rotary.theta() : 10000;
}

float RotaryStretch(const v1::Attention::Rotary& rotary) {
  return rotary.has_stretch() ? rotary.stretch() : 1;
}

float NormEpsilon(const v1::Attention& options) {
  return options.has_norm_epsilon() ? options.norm_epsilon() : 1e-5F;
}

void NormalizeHead(const float* x, std::span<const float> gamma, float epsilon, float* y) {
  const int64_t size = std::ssize(gamma);
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < size; ++i) squares += static_cast<double>(x[i]) * x[i];
  const auto factor = static_cast<float>(1 / std::sqrt(squares / size + epsilon));
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) y[i] = x[i] * factor * gamma[i];
}

// `y` may be `x`.
template <bool kInterleaved>
void RotateHead(const float* x, std::span<const float> turns, float* y) {
  const int64_t pairs = std::ssize(turns) / 2;
  const int64_t apart = kInterleaved ? 1 : pairs;
#pragma omp simd
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const int64_t i = kInterleaved ? 2 * pair : pair;
    const float first = x[i];
    const float second = x[i + apart];
    y[i] = first * turns[pair] - second * turns[pairs + pair];
    y[i + apart] = second * turns[pair] + first * turns[pairs + pair];
  }
}

}  // namespace

struct HeadStaging::Job {
  HeadOperand from;
  float* to;
  int64_t rows;
  std::span<const float> gamma;
  bool rotated;
  // Whether it has a row for each query, and not for each key.
  bool of_queries;
};

absl::Status HeadStaging::Check(const v1::Attention& options, const NamedSpecs& tensors,
                                int64_t head_size) {
  for (const auto& [name, number] : {std::pair{"theta", RotaryTheta(options.rotary())},
                                     {"stretch", RotaryStretch(options.rotary())}}) {
    if (!std::isfinite(number) || number <= 0) {
      return Invalid("rotary.", name, " must be finite and above 0, but is ", number);
    }
  }
  if (options.has_rotary() && head_size != kUnknownSize && head_size % 2 != 0) {
    return Invalid("rotary needs heads of an even size, but theirs is ", head_size);
  }
  if (options.has_norm_epsilon() && !tensors.contains("query_norm") &&
      !tensors.contains("key_norm")) {
    return Invalid("norm_epsilon needs the weight query_norm or key_norm");
  }
  if (const float epsilon = NormEpsilon(options); !std::isfinite(epsilon) || epsilon < 0) {
    return Invalid("norm_epsilon must be finite and not negative, but is ", epsilon);
  }
  ABSL_RETURN_IF_ERROR(CheckWeight(tensors, "query_norm", {head_size}));
  return CheckWeight(tensors, "key_norm", {head_size});
}

HeadStaging::HeadStaging(const v1::Attention& options, const NamedTensors& weights)
    : rotates_(options.has_rotary()),
      rotary_(options.rotary()),
      epsilon_(NormEpsilon(options)),
      query_gamma_(CopyOfWeight(weights, "query_norm")),
      key_gamma_(CopyOfWeight(weights, "key_norm")) {}

// Each step rounds to FP32, as transformers' does: far along a sequence, that rounding shows.
std::vector<float> HeadStaging::Frequencies(int64_t head_size) const {
  std::vector<float> frequencies(rotates_ ? head_size / 2 : 0);
  for (int64_t pair = 0; float& frequency : frequencies) {
    const double exponent = static_cast<float>(2 * pair++) / head_size;
    const auto period = static_cast<float>(std::pow(double{RotaryTheta(rotary_)}, exponent));
    frequency = 1 / period / RotaryStretch(rotary_);
  }
  return frequencies;
}

void HeadStaging::StageRow(const Job& job, int64_t row, int64_t head_size,
                           std::span<const float> turns) const {
  for (int64_t head = 0; head < job.from.heads; ++head) {
    const float* x = job.from.Of(head, row).data;
    float* y = job.to + (head * job.rows + row) * head_size;
    if (!job.gamma.empty()) {
      NormalizeHead(x, job.gamma, epsilon_, y);
      x = y;
    }
    if (job.rotated) {
      (rotary_.interleaved() ? RotateHead<true> : RotateHead<false>)(x, turns, y);
    } else if (x != y) {
      std::copy_n(x, head_size, y);
    }
  }
}

void HeadStaging::Stage(std::span<const Sequence> sequences, int64_t head_size, HeadOperand* query,
                        HeadOperand* key, HeadOperand* value, Context& context) const {
  const int64_t queries = sequences.back().first_query + sequences.back().queries;
  const int64_t keys = sequences.back().first_key + sequences.back().keys;
  std::vector<Job> jobs;
  double elements = 0;
  const auto add = [&](HeadOperand* operand, std::span<const float> gamma, bool rotated) {
    if (operand == nullptr) return;
    const int64_t rows = operand == query ? queries : keys;
    Tensor copy = context.buffers.Allocate({DType::kFp32, {operand->heads, rows, head_size}});
    jobs.push_back({*operand, MutableFloats(copy), rows, gamma, rotated, operand == query});
    elements += copy.elements();
    *operand = {{jobs.back().to, head_size}, rows * head_size, operand->heads, std::move(copy)};
  };
  add(query, query_gamma_, rotates_);
  add(key, key_gamma_, rotates_);
  add(value, {}, false);

  // A unit is a position of a sequence, whose query and key share their angles.
  const std::vector<float> frequencies = Frequencies(head_size);
  const auto first_unit = queries > keys ? &Sequence::first_query : &Sequence::first_key;
  const int threads = ThreadsFor(elements, context.threads, kElementsPerThread);
  ParallelFor(threads, std::max(queries, keys), [&](int64_t begin, int64_t end) {
    std::vector<float> turns(2 * frequencies.size());
    for (int64_t unit = begin; unit < end; ++unit) {
      const Sequence& sequence = *--std::ranges::upper_bound(sequences, unit, {}, first_unit);
      const int64_t index = unit - sequence.*first_unit;
      for (size_t pair = 0; pair < frequencies.size(); ++pair) {
        const float angle = frequencies[pair] * (sequence.start + index);
        turns[pair] = std::cos(angle);
        turns[frequencies.size() + pair] = std::sin(angle);
      }
      for (const Job& job : jobs) {
        if (index >= (job.of_queries ? sequence.queries : sequence.keys)) continue;
        const int64_t first = job.of_queries ? sequence.first_query : sequence.first_key;
        StageRow(job, first + index, head_size, turns);
      }
    }
  });
}

}  // namespace kiln::dense
