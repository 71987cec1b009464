#include "core/model/warm_up.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

// With `first` for an unknown first axis, and `rest` for the others.
NamedSpecs Guessed(NamedSpecs specs, int64_t first, int64_t rest) {
  for (auto& [name, spec] : specs) {
    if (spec.rank() > 0 && spec.shape[0] == kUnknownSize) spec.shape[0] = first;
    std::ranges::replace(spec.shape, kUnknownSize, rest);
  }
  return specs;
}

absl::Status RunOnZeros(const Plan& plan, const NamedSpecs& specs, const Context& context) {
  std::vector<Tensor> zeros;
  for (const auto& [name, spec] : specs) {
    std::ranges::fill(zeros.emplace_back(Tensor::Allocate(spec)).mutable_bytes(), std::byte{0});
  }
  Context trial{context.buffers, context.primitives};
  return plan.Run(std::move(zeros), trial).status();
}

}  // namespace

absl::Status WarmUp(const CompiledGraph& graph, const OpLimits& limits, Context& context) {
  // Whether it ran. The sizes are a guess, which the nodes may refuse; so may they refuse zeros.
  const auto attempt = [&](const NamedSpecs& specs, size_t max_bytes) -> absl::StatusOr<bool> {
    if (!std::ranges::all_of(specs, [](auto& in) { return in.value.CheckedBytes().ok(); })) {
      return false;
    }
    const absl::StatusOr<Plan> plan = graph.MakePlan(specs, {}, limits);
    if (!plan.ok() || plan->Measure(1).peak > max_bytes) return false;
    absl::Status status = RunOnZeros(*plan, specs, context);
    if (absl::IsInternal(status)) return status;
    return status.ok();
  };
  // Ops work in blocks whose sizes are powers of two, and 255 is made of many of those. But an
  // image's kernels serve only its own size, so that is the most usual one.
  const bool images =
      std::ranges::any_of(graph.inputs(), [](auto& in) { return in.value.rank() == 4; });
  const int64_t size = images ? 224 : 255;
  constexpr size_t kMostBytes = 16 << 20;
  NamedSpecs sample = Guessed(graph.inputs(), 1, size);
  ABSL_ASSIGN_OR_RETURN(bool ran, attempt(sample, kMostBytes));
  if (!ran) {
    // A last resort: few requests would use the kernels for one pixel or frame, which take MiBs.
    sample = Guessed(graph.inputs(), 1, 1);
    ABSL_ASSIGN_OR_RETURN(ran, attempt(sample, 4 * kMostBytes));
  }
  // If a sample has no size to choose, it takes a batch to make all those blocks.
  const auto same = [](const NamedSpecs& a, const NamedSpecs& b) {
    return std::ranges::equal(a, b, {}, &NamedSpecs::Entry::value, &NamedSpecs::Entry::value);
  };
  const NamedSpecs batch = Guessed(graph.inputs(), size, size);
  if (same(batch, Guessed(graph.inputs(), size, 1)) && !same(batch, sample)) {
    ABSL_RETURN_IF_ERROR(attempt(batch, kMostBytes).status());
  }
  // The times to show until a request comes are of one sample, with nothing left to compile.
  graph.RestartProfile();
  if (ran) RunOnZeros(*graph.MakePlan(sample, {}, limits), sample, context).IgnoreError();
  graph.RestartProfile();
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> WarmUpOn(const CompiledGraph& graph, const NamedTensors& inputs,
                                      const LoadOptions& options, Context& context) {
  NamedSpecs specs;
  for (const auto& [name, tensor] : inputs) specs.Add(name, tensor.spec());
  ABSL_ASSIGN_OR_RETURN(const Plan plan, graph.MakePlan(specs, {}, options.op_limits));
  const size_t room =
      options.record_limits.bytes - std::min(options.record_limits.bytes, graph.bytes());
  if (const size_t peak = plan.Measure(1).peak; peak > room) {
    return absl::ResourceExhaustedError(
        absl::StrCat("running it takes ", peak, " bytes, but --max-model-bytes leaves ", room));
  }
  const auto run = [&] {
    std::vector<Tensor> copies;
    for (const auto& [name, tensor] : inputs) {
      copies.push_back(Tensor::CopyOf(tensor.spec(), tensor.bytes().data()));
    }
    Context trial{context.buffers, context.primitives};
    absl::StatusOr<NamedTensors> outputs = plan.Run(std::move(copies), trial);
    graph.RestartProfile();
    return outputs;
  };
  // The times to show until a request comes are the second run's, with nothing left to compile.
  ABSL_RETURN_IF_ERROR(run().status());
  return run();
}

}  // namespace kiln
