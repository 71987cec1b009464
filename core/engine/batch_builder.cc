#include "core/engine/batch_builder.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "core/engine/batch_run.h"

namespace kiln {
namespace {

// Padding may make a batch this many times as large.
constexpr int kMostPadding = 2;

// Whether each sequence of `mask` [batch, length] begins with a token.
bool BeginsWithTokens(const Request::Input& mask, bool padding) {
  const size_t element = ElementSize(mask.spec.dtype);
  const size_t row = mask.spec.shape.back() * element;
  absl::Cord::CharIterator next = mask.data.char_begin();
  for (size_t start = 0; start < mask.data.size(); start += row) {
    bool value = false;
    for (size_t i = 0; i < element; ++i, ++next) value |= *next != 0;
    if (value == padding) return false;
    absl::Cord::Advance(&next, row - element);
  }
  return true;
}

}  // namespace

std::optional<Job::Fit> FitOf(const Job& job, const Plan::Footprint& footprint, size_t most_bytes,
                              const Limits& limits) {
  if (job.request.op) return std::nullopt;
  const CompiledGraph& graph = *job.graph;
  if (!graph.batching()) return std::nullopt;
  Job::Fit fit;
  std::optional<int64_t> length;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Request::Input& input = InputOf(job, graph.inputs()[i].name);
    const Batching::Axes& axes = graph.batching()->inputs[i];
    const Shape& shape = input.spec.shape;
    if (input.data.empty()) return std::nullopt;
    for (int axis = 0; axis < input.spec.rank(); ++axis) {
      if (axis == axes.batch) {
        fit.rows = shape[axis];
      } else if (axis != axes.length) {
        fit.other_sizes.push_back(shape[axis]);
      } else if (std::exchange(length, shape[axis]).value_or(shape[axis]) != shape[axis]) {
        // The inputs differ in length, so one is broadcast, and padding it would break that.
        return std::nullopt;
      }
    }
    if (fit.rows >= limits.batch_size) return std::nullopt;
    if (axes.padding) fit.extensible &= BeginsWithTokens(input, *axes.padding != 0);
  }
  fit.length = length.value_or(1);
  fit.bytes = InputBytes(job) + BatchBytes(footprint) * (length ? kMostPadding : 1);
  // A large request gains nothing from batching, and a batch takes extra memory.
  if (std::max(footprint.peak, footprint.outputs) > most_bytes) return std::nullopt;
  return fit;
}

BatchBuilder::BatchBuilder(const Job& first, const Limits& limits)
    : first_(first),
      limits_(limits),
      now_(absl::Now()),
      seconds_per_element_(first.graph->pace().seconds_per_element),
      fit_(*first.fit),
      tokens_(fit_.rows * fit_.length),
      elements_(first.elements),
      deadline_(first.deadline) {}

bool BatchBuilder::Add(const Job& job) {
  if (!job.fit || job.graph != first_.graph) return false;
  const Job::Fit& fit = *job.fit;
  if (fit.other_sizes != fit_.other_sizes) return false;
  const int64_t length = std::max(fit_.length, fit.length);
  if (length > fit_.length && !fit_.extensible) return false;
  if (length > fit.length && !fit.extensible) return false;
  const int64_t rows = fit_.rows + fit.rows;
  const int64_t tokens = tokens_ + fit.rows * fit.length;
  if (rows > limits_.batch_size || rows * length > kMostPadding * tokens) return false;
  const int64_t elements = elements_ + job.elements;
  const absl::Duration expected = absl::Seconds(seconds_per_element_ * elements);
  const absl::Time deadline = std::min(deadline_, job.deadline);
  if (expected > limits_.batch_time || now_ + 2 * expected > deadline) return false;

  fit_.rows = rows;
  fit_.length = length;
  fit_.extensible &= fit.extensible;
  elements_ = elements;
  tokens_ = tokens;
  deadline_ = deadline;
  return true;
}

}  // namespace kiln
