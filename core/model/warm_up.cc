#include "core/model/warm_up.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

// The size nearest to `size` that the manifest allows for the axis of this name.
int64_t WithinBounds(const v1::Manifest& manifest, std::string_view axis, int64_t size) {
  for (const v1::TensorInfo& input : manifest.input()) {
    for (const v1::AxisBounds& bounds : input.bounds()) {
      if (bounds.axis() != axis) continue;
      const int64_t unit = std::max<int64_t>(bounds.multiple_of(), 1);
      size = std::max({size, bounds.min(), unit});
      if (bounds.has_max()) size = std::min(size, bounds.max());
      size -= size % unit;
    }
  }
  return size;
}

// The graph's inputs, with `first` for an unknown first axis, and `rest` for the others.
NamedSpecs Guessed(const CompiledGraph& graph, int64_t first, int64_t rest) {
  NamedSpecs specs = graph.inputs();
  for (int index = 0; auto& [name, spec] : specs) {
    const v1::TensorInfo& input = graph.declared().input(index++);
    for (int axis = 0; axis < spec.rank(); ++axis) {
      if (spec.shape[axis] != kUnknownSize) continue;
      const int64_t size = axis == 0 ? first : rest;
      spec.shape[axis] =
          input.axes().empty() ? size : WithinBounds(graph.declared(), input.axes(axis), size);
    }
  }
  return specs;
}

// Returns whether the graph ran. Its nodes may refuse the guessed sizes, or inputs of zeros.
absl::StatusOr<bool> RunOnZeros(const Plan& plan, const NamedSpecs& specs, const Context& context) {
  std::vector<Tensor> zeros;
  for (const auto& [name, spec] : specs) {
    std::ranges::fill(zeros.emplace_back(Tensor::Allocate(spec)).mutable_bytes(), std::byte{0});
  }
  Context trial{context.buffers, context.primitives, 1, {}, context.proceed};
  absl::Status status = plan.Run(std::move(zeros), trial).status();
  ABSL_RETURN_IF_ERROR(About("its warm-up", context.proceed()));
  if (absl::IsInternal(status)) return status;
  return status.ok();
}

}  // namespace

absl::Status WarmUp(const CompiledGraph& graph, const OpLimits& limits, const TrialRunner& runner,
                    Context& context) {
  const auto attempt = [&](const NamedSpecs& specs, size_t max_bytes) -> absl::StatusOr<bool> {
    if (!std::ranges::all_of(specs, [](auto& in) { return in.value.CheckedBytes().ok(); })) {
      return false;
    }
    const absl::StatusOr<Plan> plan = graph.MakePlan(specs, {}, limits);
    if (!plan.ok() || plan->Measure(1).peak > max_bytes) return false;
    absl::StatusOr<bool> ran;
    ABSL_RETURN_IF_ERROR(
        runner(graph.bytes() + plan->Measure(1).peak, context, [&](Context& given) {
          ran = RunOnZeros(*plan, specs, given);
          return ran.status();
        }));
    return ran;
  };
  // Ops split their work into blocks whose sizes are powers of two, so a size of 255 compiles many
  // block sizes. An image's kernels serve only one size, so images get the most common one, 224.
  // Text gets a query's size: a longer text takes far longer than compiling its kernels does.
  const bool images =
      std::ranges::any_of(graph.inputs(), [](auto& in) { return in.value.rank() == 4; });
  const int64_t size = images ? 224 : graph.manifest().has_text() ? 32 : 255;
  constexpr size_t kMostBytes = 16 << 20;
  NamedSpecs sample = Guessed(graph, 1, size);
  ABSL_ASSIGN_OR_RETURN(bool ran, attempt(sample, kMostBytes));
  if (!ran) {
    // A last resort: few requests would use the kernels for one pixel or frame, which take MiBs.
    sample = Guessed(graph, 1, 1);
    ABSL_ASSIGN_OR_RETURN(ran, attempt(sample, 4 * kMostBytes));
  }
  // If the batch is the only open axis, a large batch is needed to compile all those block sizes.
  const auto same = [](const NamedSpecs& a, const NamedSpecs& b) {
    return std::ranges::equal(a, b, {}, &NamedSpecs::Entry::value, &NamedSpecs::Entry::value);
  };
  const NamedSpecs batch = Guessed(graph, size, size);
  if (same(batch, Guessed(graph, size, 1)) && !same(batch, sample)) {
    ABSL_RETURN_IF_ERROR(attempt(batch, kMostBytes).status());
  }
  // Until the first request, the profile shows this run: one sample, with its kernels compiled.
  graph.RestartProfile();
  if (ran) {
    ABSL_RETURN_IF_ERROR(attempt(sample, 4 * kMostBytes).status());
  }
  graph.RestartProfile();
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> WarmUpOn(const CompiledGraph& graph, const NamedTensors& inputs,
                                      const LoadOptions& options, const TrialRunner& runner,
                                      Context& context) {
  NamedSpecs specs;
  for (const auto& [name, tensor] : inputs) specs.Add(name, tensor.spec());
  ABSL_ASSIGN_OR_RETURN(const Plan plan, graph.MakePlan(specs, {}, options.op_limits));
  const size_t room =
      options.record_limits.bytes - std::min(options.record_limits.bytes, graph.bytes());
  const size_t peak = plan.Measure(1).peak;
  if (peak > room) {
    return absl::ResourceExhaustedError(
        absl::StrCat("running it takes ", peak, " bytes, but --max-model-bytes leaves ", room));
  }
  NamedTensors outputs;
  const auto run = [&](Context& given) -> absl::Status {
    outputs = {};
    std::vector<Tensor> copies;
    for (const auto& [name, tensor] : inputs) {
      copies.push_back(Tensor::CopyOf(tensor.spec(), tensor.bytes().data()));
    }
    Context trial{given.buffers, given.primitives, 1, {}, given.proceed};
    ABSL_ASSIGN_OR_RETURN(outputs, plan.Run(std::move(copies), trial));
    graph.RestartProfile();
    return absl::OkStatus();
  };
  // Until the first request, the profile shows the second run, whose kernels are already compiled.
  for (int i = 0; i < 2; ++i) ABSL_RETURN_IF_ERROR(runner(graph.bytes() + peak, context, run));
  return outputs;
}

}  // namespace kiln
