#include "core/engine/batch_run.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/array/walk.h"

namespace kiln {
namespace {

// Where a request's tensor lies in the batch's: from `row` on along the batch axis, and at the
// start of every other. Offsets are in bytes: `a` is in the request's tensor, and `b` in the
// batch's.
struct Place {
  Place(const TensorSpec& part, const TensorSpec& whole, int batch_axis, int64_t row) {
    const auto element = static_cast<int64_t>(ElementSize(part.dtype));
    const Shape part_strides = array::StridesOf(part.shape);
    const Shape whole_strides = array::StridesOf(whole.shape);
    for (int i = 0; i < part.rank(); ++i) {
      axes.push_back({part.shape[i], part_strides[i] * element, whole_strides[i] * element});
    }
    start = row * axes[batch_axis].b;
    axes.push_back({element, 1, 1});
    axes = array::Simplified(axes);
    // If one-byte elements are not contiguous, each is a run of its own.
    if (axes.back().b != 1) axes.push_back({1, 1, 1});
  }

  // Calls `visit` with each run of bytes, in the part's order.
  void ForEachRun(absl::FunctionRef<void(const array::Stretch&)> visit) const {
    array::ForEachStretch(axes, 1, /*threads=*/1, visit);
  }

  array::Axes axes;
  int64_t start = 0;
};

// With room for the rows of all the jobs, at the longest length.
TensorSpec JoinedSpec(std::span<Job* const> jobs, std::string_view name,
                      const Batching::Axes& axes) {
  TensorSpec spec = InputOf(*jobs.front(), name).spec;
  for (const Job* job : jobs.subspan(1)) {
    spec.shape[axes.batch] += job->fit->rows;
    if (axes.length)
      spec.shape[*axes.length] = std::max(spec.shape[*axes.length], job->fit->length);
  }
  return spec;
}

void FillWithPadding(Tensor& tensor, int value) {
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  std::ranges::fill(bytes, std::byte{0});
  if (value == 0) return;
  const size_t element = ElementSize(tensor.dtype());
  for (size_t i = 0; i < bytes.size(); i += element) bytes[i] = std::byte{1};
}

void Join(std::span<Job* const> jobs, std::string_view name, const Batching::Axes& axes,
          Tensor& whole) {
  if (axes.length) FillWithPadding(whole, axes.padding.value_or(0));
  int64_t row = 0;
  for (const Job* job : jobs) {
    const Request::Input& input = InputOf(*job, name);
    const Place place(input.spec, whole.spec(), axes.batch, row);
    auto* target = reinterpret_cast<char*>(whole.mutable_bytes().data()) + place.start;
    absl::Cord::CharIterator next = input.data.char_begin();
    place.ForEachRun([&](const array::Stretch& run) {
      for (int64_t copied = 0; copied < run.count;) {
        const std::string_view piece =
            absl::Cord::ChunkRemaining(next).substr(0, run.count - copied);
        std::ranges::copy(piece, target + run.b + copied);
        copied += std::ssize(piece);
        absl::Cord::Advance(&next, piece.size());
      }
    });
    row += job->fit->rows;
  }
}

// A copy, since a view would hold the whole batch's memory for as long as its slowest reader takes.
Tensor Cut(const Tensor& whole, const TensorSpec& spec, int batch_axis, int64_t row,
           BufferPool& buffers) {
  Tensor part = buffers.Allocate(spec);
  if (part.elements() == 0) return part;
  const Place place(spec, whole.spec(), batch_axis, row);
  place.ForEachRun([&](const array::Stretch& run) {
    std::copy_n(&whole.bytes()[place.start + run.b], run.count, &part.mutable_bytes()[run.a]);
  });
  return part;
}

// Every output that any of the jobs wants. Empty means all outputs.
std::vector<std::string> WantedByAny(std::span<Job* const> jobs) {
  std::vector<std::string> wanted;
  for (const Job* job : jobs) {
    if (job->request.outputs.empty()) return {};
    for (const std::string& name : job->request.outputs) {
      if (std::ranges::count(wanted, name) == 0) wanted.push_back(name);
    }
  }
  return wanted;
}

// The memory that the jobs have reserved and are not using yet.
size_t SpareBytes(std::span<Job* const> jobs) {
  size_t bytes = 0;
  for (const Job* job : jobs) {
    bytes += job->fit->bytes;
    for (const Request::Input& input : job->request.inputs) bytes -= input.data.size();
  }
  return bytes;
}

}  // namespace

const Request::Input& InputOf(const Job& job, std::string_view name) {
  return *std::ranges::find(job.request.inputs, name, &Request::Input::name);
}

size_t BatchBytes(const Plan::Footprint& footprint) {
  // The outputs exist twice while they are split among the jobs.
  return std::max(footprint.peak, 2 * footprint.outputs);
}

absl::StatusOr<std::vector<NamedTensors>> RunAsOne(std::span<Job* const> jobs,
                                                   const OpLimits& limits, Context& context) {
  const CompiledGraph& graph = *jobs.front()->response.model->graph;
  const Batching& batching = *graph.batching();
  NamedSpecs specs;
  for (const auto& input : graph.inputs()) {
    specs.Add(input.name, JoinedSpec(jobs, input.name, batching.inputs[specs.size()]));
  }
  const std::vector<std::string> wanted = WantedByAny(jobs);
  ABSL_ASSIGN_OR_RETURN(const Plan plan, graph.MakePlan(specs, wanted, limits));
  if (BatchBytes(plan.Measure(context.threads)) > SpareBytes(jobs)) {
    return absl::ResourceExhaustedError("the batch needs more memory than its requests reserved");
  }
  std::vector<Tensor> inputs;
  for (const auto& [name, spec] : specs) {
    const Batching::Axes& axes = batching.inputs[inputs.size()];
    Join(jobs, name, axes, inputs.emplace_back(context.buffers.Allocate(spec)));
  }
  ABSL_ASSIGN_OR_RETURN(const NamedTensors wholes, plan.Run(std::move(inputs), context));

  std::vector<NamedTensors> answers;
  int64_t row = 0;
  for (const Job* job : jobs) {
    NamedTensors& answer = answers.emplace_back();
    for (const auto& [name, spec] : job->plan.OutputSpecs()) {
      const auto index = std::ranges::find(graph.outputs(), name, &NamedSpecs::Entry::name) -
                         graph.outputs().begin();
      answer.Add(name,
                 Cut(wholes.at(name), spec, batching.outputs[index].batch, row, context.buffers));
    }
    row += job->fit->rows;
  }
  return answers;
}

}  // namespace kiln
