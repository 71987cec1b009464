#include "core/model/graph.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/model/builder.h"
#include "core/model/passes.h"
#include "core/model/profile.h"
#include "core/model/program.h"
#include "core/model/signature.h"
#include "core/model/size_proof.h"
#include "kiln/v1/models.pb.h"

namespace kiln {
namespace {

NamedSpecs SpecsOf(const Network& network, const Wires& wires) {
  NamedSpecs specs;
  for (const auto& [name, value] : wires) specs.Add(name, network.values[value].spec());
  return specs;
}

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

struct Graph::Parts {
  const v1::Manifest manifest;
  NamedSpecs inputs = {};
  NamedSpecs outputs = {};
  std::optional<Batching> batching = std::nullopt;
  DType precision = DType::kFp32;
  // The nodes as they are written, and as they run.
  Program written = {};
  Program program = {};
  std::unique_ptr<Profile> profile = nullptr;
};

Graph::Graph(v1::Manifest manifest) : parts_(new Parts{std::move(manifest)}) {}
Graph::~Graph() = default;

const v1::Manifest& Graph::manifest() const { return parts_->manifest; }
const NamedSpecs& Graph::inputs() const { return parts_->inputs; }
const NamedSpecs& Graph::outputs() const { return parts_->outputs; }
const std::optional<Batching>& Graph::batching() const { return parts_->batching; }
DType Graph::precision() const { return parts_->precision; }
size_t Graph::bytes() const { return parts_->program.bytes(); }

absl::StatusOr<std::unique_ptr<const Graph>> Graph::Build(v1::Manifest manifest,
                                                          const Record* record,
                                                          const LoadOptions& options,
                                                          Context& context,
                                                          const ManifestLines& lines) {
  auto graph = absl::WrapUnique(new Graph(std::move(manifest)));
  Parts& parts = *graph->parts_;
  ABSL_ASSIGN_OR_RETURN(Network network,
                        BuildNetwork(parts.manifest, lines, record, options, context.warnings));
  parts.inputs = SpecsOf(network, network.inputs);
  parts.outputs = SpecsOf(network, network.outputs);
  parts.batching = FindBatching(parts.manifest, network, context.warnings);
  ABSL_ASSIGN_OR_RETURN(parts.written, Program::Outline(network));
  ABSL_RETURN_IF_ERROR(CheckSomeInputRuns(network, [&](const NamedSpecs& inputs) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> positions, MatchInputs(parts.manifest, inputs));
    return parts.written.MakePlan(inputs, positions, {}, options.op_limits, nullptr).status();
  }));
  ABSL_ASSIGN_OR_RETURN(parts.precision,
                        ApplyPrecision(parts.manifest.precision(), network, context.warnings));
  if (options.passes) RunPasses(network);
  const Program::Budget budget{options.record_limits.bytes, record ? record->bytes() : 0};
  ABSL_ASSIGN_OR_RETURN(parts.program,
                        Program::Compile(network, options.op_limits, budget, context));
  parts.profile = std::make_unique<Profile>(network.nodes.size());
  return graph;
}

absl::StatusOr<Plan> Graph::MakePlan(const NamedSpecs& inputs, std::span<const std::string> wanted,
                                     const OpLimits& limits) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> positions, MatchInputs(manifest(), inputs));
  absl::StatusOr<Plan> plan =
      parts_->program.MakePlan(inputs, positions, wanted, limits, parts_->profile.get());
  if (plan.ok()) return plan;
  // The caller knows the nodes and the shapes that the manifest has, and not what became of them.
  ABSL_RETURN_IF_ERROR(
      parts_->written.MakePlan(inputs, positions, wanted, limits, nullptr).status());
  return plan;
}

absl::Status Graph::Warm(const OpLimits& limits, Context& context) const {
  // Whether it ran. The sizes are a guess, which the nodes may refuse; so may they refuse zeros.
  const auto attempt = [&](const NamedSpecs& specs, size_t max_bytes) -> absl::StatusOr<bool> {
    if (!std::ranges::all_of(specs, [](auto& in) { return in.value.CheckedBytes().ok(); })) {
      return false;
    }
    const absl::StatusOr<Plan> plan = MakePlan(specs, {}, limits);
    if (!plan.ok() || plan->Measure(1).peak > max_bytes) return false;
    absl::Status status = RunOnZeros(*plan, specs, context);
    if (absl::IsInternal(status)) return status;
    return status.ok();
  };
  // Ops work in blocks whose sizes are powers of two, and 255 is made of many of those. But an
  // image's kernels serve only its own size, so that is the most usual one.
  const bool images = std::ranges::any_of(inputs(), [](auto& in) { return in.value.rank() == 4; });
  const int64_t size = images ? 224 : 255;
  constexpr size_t kMostBytes = 16 << 20;
  NamedSpecs sample = Guessed(inputs(), 1, size);
  ABSL_ASSIGN_OR_RETURN(bool ran, attempt(sample, kMostBytes));
  if (!ran) {
    // A last resort: few requests would use the kernels for one pixel or frame, which take MiBs.
    sample = Guessed(inputs(), 1, 1);
    ABSL_ASSIGN_OR_RETURN(ran, attempt(sample, 4 * kMostBytes));
  }
  // If a sample has no size to choose, it takes a batch to make all those blocks.
  const auto same = [](const NamedSpecs& a, const NamedSpecs& b) {
    return std::ranges::equal(a, b, {}, &NamedSpecs::Entry::value, &NamedSpecs::Entry::value);
  };
  const NamedSpecs batch = Guessed(inputs(), size, size);
  if (same(batch, Guessed(inputs(), size, 1)) && !same(batch, sample)) {
    ABSL_RETURN_IF_ERROR(attempt(batch, kMostBytes).status());
  }
  // The times to show until a request comes are of one sample, with nothing left to compile.
  parts_->profile->Restart();
  if (ran) RunOnZeros(*MakePlan(sample, {}, limits), sample, context).IgnoreError();
  parts_->profile->Restart();
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> Graph::WarmOn(const NamedTensors& inputs, const LoadOptions& options,
                                           Context& context) const {
  NamedSpecs specs;
  for (const auto& [name, tensor] : inputs) specs.Add(name, tensor.spec());
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(specs, {}, options.op_limits));
  const size_t room = options.record_limits.bytes - std::min(options.record_limits.bytes, bytes());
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
    parts_->profile->Restart();
    return outputs;
  };
  // The times to show until a request comes are the second run's, with nothing left to compile.
  ABSL_RETURN_IF_ERROR(run().status());
  return run();
}

void Graph::DescribeSteps(v1::DescribeResponse& response) const {
  const Profile::Totals totals = parts_->profile->totals();
  response.set_timed_runs(totals.runs);
  for (size_t index = 0; const Program::Step& step : parts_->program.steps()) {
    const Profile::Step& timed = totals.steps[index++];
    v1::PlanStep& described = *response.add_steps();
    described.set_op(step.module->name());
    described.set_nodes(step.label);
    described.mutable_notes()->Assign(step.notes.begin(), step.notes.end());
    described.set_implementation(timed.implementation);
    described.set_seconds(std::chrono::duration<double>(timed.time).count());
  }
}

}  // namespace kiln
