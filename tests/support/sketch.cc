#include "tests/support/sketch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/graph/builder.h"
#include "core/model/signatures.h"
#include "core/model/steps.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

NamedSpecs SpecsOfRequest(const NamedTensors& request) {
  NamedSpecs specs;
  for (const auto& [name, tensor] : request) specs.Add(name, tensor.spec());
  return specs;
}

}  // namespace

OpRunner& Sketch::SharedRunner() {
  static absl::NoDestructor<OpRunner> runner;
  return *runner;
}

std::string Sketch::Input(const Tensor& sent, std::string_view axes) {
  const std::string& name =
      specs_.emplace(absl::StrCat("in", specs_.size()), sent.spec()).first->first;
  absl::StrAppend(&text_, "input { name: '", name, "' dtype: ", sent.dtype());
  for (const std::string_view axis : absl::StrSplit(axes, ' ')) {
    absl::StrAppend(&text_, " shape: ", absl::ascii_isdigit(axis[0]) ? axis : "-1", " axes: '",
                    absl::ascii_isalpha(axis[0]) ? axis : "", "'");
  }
  absl::StrAppend(&text_, " }\n");
  request_.Add(name, sent);
  return name;
}

std::string Sketch::Input(const Shape& shape, std::string_view axes) {
  return Input(RandomTensor(DType::kFp32, shape, ++seed_), axes);
}

absl::StatusOr<std::string> Sketch::TryAdd(std::string_view op, const Wiring& inputs,
                                           const Shapes& weights) {
  NamedTensors made;
  for (const auto& [port, shape] : weights) {
    const bool divides = port == "running_var" || op.starts_with("div");
    made.Add(port,
             RandomTensor(DType::kFp32, shape, ++seed_, divides ? 1 : 0, divides ? 0.1 : 0.4));
  }
  NamedSpecs specs;
  for (const auto& [port, value] : inputs) specs.Add(port, specs_.at(value));
  ABSL_ASSIGN_OR_RETURN(const auto module, Module::Create(ParseOp(op), made));
  ABSL_ASSIGN_OR_RETURN(const Outline outline, module->Infer(specs, {}));

  std::string name = absl::StrCat("n", specs_.size());
  specs_[name] = outline.outputs[0].value;
  absl::StrAppend(&text_, "node { name: '", name, "' op { ", op, " }");
  if (!weights.empty()) absl::StrAppend(&text_, " weights: '", name, "'");
  for (const auto& [port, value] : inputs) {
    absl::StrAppend(&text_, " inputs { key: '", port, "' value: '", value, "' }");
  }
  absl::StrAppend(&text_, " }  # ", specs_[name], "\n");
  for (const auto& [port, tensor] : made)
    tensors_.push_back({absl::StrCat(name, ".", port), tensor});
  return name;
}

std::string Sketch::Add(std::string_view op, const Wiring& inputs, const Shapes& weights) {
  return Must(TryAdd(op, inputs, weights));
}

Sketch& Sketch::Output(const std::string& value) {
  absl::StrAppend(&text_, "output { name: 'out", outputs_++, "' value: '", value, "' }\n");
  return *this;
}

Graph Sketch::MakeGraph() {
  manifest_ = Must(ParseManifest(text_));
  const Record record = Must(MakeRecord(tensors_));
  return Must(BuildGraph(manifest_, {}, &record, {}, context.warnings));
}

std::shared_ptr<const CompiledGraph> Sketch::MakeGraph(bool passes) {
  const Record record = Must(MakeRecord(tensors_));
  return Must(Signatures::Compile(Must(ParseManifest(text_)), &record, {.passes = passes}, context))
      .all()
      .front();
}

std::vector<Tensor> Sketch::Run(const Graph& graph) {
  PackedWeights weights(1 << 30, 0);
  const Steps program = Must(Steps::Compile(graph, {}, weights, context));
  std::vector<int> positions(request_.size());
  std::iota(positions.begin(), positions.end(), 0);
  return Run(Must(program.MakePlan(SpecsOfRequest(request_), positions, {}, {}, nullptr)),
             request_);
}

std::vector<Tensor> Sketch::Run(const CompiledGraph& graph, const NamedTensors& request) {
  return Run(Must(graph.MakePlan(SpecsOfRequest(request), {}, {})), request);
}

std::vector<Tensor> Sketch::Run(const Plan& plan, const NamedTensors& request) {
  // Copies, so that the plan may overwrite them.
  std::vector<Tensor> inputs;
  for (const auto& [name, tensor] : request) {
    inputs.push_back(Tensor::CopyOf(tensor.spec(), tensor.bytes().data()));
  }
  std::vector<Tensor> outputs;
  for (const auto& output : Must(plan.Run(std::move(inputs), context))) {
    outputs.push_back(output.value);
  }
  return outputs;
}

testing::AssertionResult Agree(const std::vector<Tensor>& actual,
                               const std::vector<Tensor>& expected) {
  for (size_t output = 0; output < expected.size(); ++output) {
    if (actual.at(output).spec() != expected[output].spec()) {
      return testing::AssertionFailure()
             << absl::StrCat("output ", output, " is ", actual[output].spec(), ", not ",
                             expected[output].spec());
    }
    const std::vector<double> got = Doubles(actual[output]);
    const std::vector<double> wanted = Doubles(expected[output]);
    // The values along the way are near 1, even where an output has cancelled to nothing.
    double largest = 1;
    for (const double value : wanted) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= 2e-5 * largest) continue;
      return testing::AssertionFailure() << "element " << i << " of output " << output << " is "
                                         << got[i] << ", not " << wanted[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln::test
