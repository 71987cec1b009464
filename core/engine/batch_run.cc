#include "core/engine/batch_run.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/engine/rows.h"
#include "core/ops/mask.h"

namespace kiln {
namespace {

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
    PutRows(InputOf(*job, name), axes.batch, row, whole);
    row += job->fit->rows;
  }
}

// Whether the joined `inputs` have no padding but what Join() added, which no job gets back.
bool HasOnlyAddedPadding(std::span<Job* const> jobs, std::span<const Tensor> inputs,
                         const Batching& batching) {
  int64_t sent = 0;
  for (const Job* job : jobs) sent += job->fit->rows * job->fit->length;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Batching::Axes& axes = batching.inputs[i];
    // An input that lacks the padded axis may be the mask of another.
    if (!axes.length) return false;
    if (!axes.padding) continue;
    std::vector<uint8_t> hidden(inputs[i].elements());
    HideWhere(inputs[i], *axes.padding != 0, 0, hidden);
    if (std::ranges::count(hidden, 0) != sent) return false;
  }
  return true;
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
  for (const Job* job : jobs) bytes += job->fit->bytes - InputBytes(*job);
  return bytes;
}

}  // namespace

size_t BatchBytes(const Plan::Footprint& footprint) {
  // The outputs exist twice while they are split among the jobs.
  return std::max(footprint.peak, 2 * footprint.outputs);
}

absl::StatusOr<std::vector<NamedTensors>> RunAsOne(std::span<Job* const> jobs,
                                                   const OpLimits& limits, Context& context) {
  const CompiledGraph& graph = *jobs.front()->graph;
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
  context.padding_unread = HasOnlyAddedPadding(jobs, inputs, batching);
  ABSL_ASSIGN_OR_RETURN(const NamedTensors wholes, plan.Run(std::move(inputs), context));

  std::vector<NamedTensors> answers;
  int64_t row = 0;
  for (const Job* job : jobs) {
    NamedTensors& answer = answers.emplace_back();
    for (const auto& [name, spec] : job->plan->OutputSpecs()) {
      // A copy, since a view would hold the whole batch's memory for its slowest reader.
      Tensor part = context.buffers.Allocate(spec);
      TakeRows(wholes.at(name), graph.BatchAxisOfOutput(name), row, part);
      answer.Add(name, std::move(part));
    }
    row += job->fit->rows;
  }
  return answers;
}

}  // namespace kiln
