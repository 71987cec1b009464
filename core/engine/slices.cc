#include "core/engine/slices.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/engine/rows.h"
#include "core/errors/quote.h"
#include "core/ops/interval.h"

namespace kiln {
namespace {

int64_t RowsOf(const Job& job) {
  const CompiledGraph& graph = *job.graph;
  return InputOf(job, graph.inputs()[0].name).spec.shape[graph.batching()->inputs[0].batch];
}

// In the manifest's order.
NamedSpecs SpecsOfSlice(const Job& job, int64_t rows) {
  const CompiledGraph& graph = *job.graph;
  NamedSpecs specs;
  for (const auto& input : graph.inputs()) {
    TensorSpec spec = InputOf(job, input.name).spec;
    spec.shape[graph.batching()->inputs[specs.size()].batch] = rows;
    specs.Add(input.name, std::move(spec));
  }
  return specs;
}

absl::StatusOr<NamedTensors> RunSlice(const Job& job, int64_t row, int64_t rows,
                                      const OpLimits& limits, Context& context) {
  const CompiledGraph& graph = *job.graph;
  const NamedSpecs specs = SpecsOfSlice(job, rows);
  ABSL_ASSIGN_OR_RETURN(const Plan plan, graph.MakePlan(specs, job.request.outputs, limits));
  std::vector<Tensor> inputs;
  for (const auto& [name, spec] : specs) {
    const int axis = graph.batching()->inputs[inputs.size()].batch;
    TakeRows(InputOf(job, name), axis, row, inputs.emplace_back(context.buffers.Allocate(spec)));
  }
  return plan.Run(std::move(inputs), context);
}

// Keeps those of the warnings from `first` on whose kinds no earlier slice has given.
void DropRepeats(size_t first, std::vector<Warning>& warnings) {
  const auto later = warnings.begin() + first;
  const auto repeats = [&](const Warning& warning) {
    return std::ranges::find(warnings.begin(), later, warning.kind, &Warning::kind) != later;
  };
  warnings.erase(std::remove_if(later, warnings.end(), repeats), warnings.end());
}

}  // namespace

size_t SliceBytes(size_t room) { return std::min<size_t>(room / 16, 64 << 20); }

std::optional<Slicing> SlicingOf(const Job& job, const Plan::Footprint& footprint, size_t aim,
                                 const OpLimits& limits, int threads) {
  if (job.request.op) return std::nullopt;
  const CompiledGraph& graph = *job.graph;
  // Slices keep the whole inputs and outputs besides, so they must save more than that.
  if (!graph.batching() || footprint.peak <= InputBytes(job) + footprint.outputs + aim) {
    return std::nullopt;
  }
  const int64_t rows = RowsOf(job);
  const double most_rows = std::floor(static_cast<double>(aim) / footprint.peak * rows);
  Slicing slicing{DivideUp(rows, std::max<int64_t>(most_rows, 1)), 0};
  if (slicing.slices < 2) return std::nullopt;
  for (const int64_t size : {rows / slicing.slices, DivideUp(rows, slicing.slices)}) {
    const auto plan = graph.MakePlan(SpecsOfSlice(job, size), job.request.outputs, limits);
    if (!plan.ok()) return std::nullopt;
    slicing.peak = std::max(slicing.peak, plan->Measure(threads).peak);
  }
  return slicing;
}

absl::StatusOr<NamedTensors> RunInSlices(const Job& job, const OpLimits& limits, Context& context) {
  const CompiledGraph& graph = *job.graph;
  NamedTensors outputs;
  for (const auto& [name, spec] : job.plan->OutputSpecs()) {
    outputs.Add(name, context.buffers.Allocate(spec));
  }
  const int64_t all_rows = RowsOf(job);
  for (int64_t row = 0, left = job.slices; left > 0; --left) {
    ABSL_RETURN_IF_ERROR(context.proceed());
    const int64_t rows = DivideUp(all_rows - row, left);
    const size_t warnings = context.warnings.size();
    const absl::StatusOr<NamedTensors> parts = RunSlice(job, row, rows, limits, context);
    if (absl::IsInvalidArgument(parts.status())) {
      return About(absl::StrCat("in rows ", row, " to ", row + rows - 1), parts.status());
    }
    ABSL_RETURN_IF_ERROR(parts.status());
    for (auto& [name, whole] : outputs) {
      PutRows(parts->at(name), graph.BatchAxisOfOutput(name), row, whole);
    }
    DropRepeats(warnings, context.warnings);
    row += rows;
  }
  return outputs;
}

}  // namespace kiln
