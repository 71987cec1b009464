// kiln op and kiln infer.

#include <iostream>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/paths.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/inputs.h"
#include "client/cli/values/op_argument.h"
#include "client/cli/values/outputs.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

constexpr std::string_view kValuesHelp = R"(
VALUE is a .npy file, or a JSON number or array, or a .json file that holds one.
JSON is FP32 unless the op or the model fixes another type. A .npy file keeps
its type, but float64 is rounded. NAME:TYPE=VALUE chooses the type.
)";

constexpr std::string_view kOpExamples = R"(
Examples:
  kiln op 'layer_norm { epsilon: 1e-6 }' 'x=[[1, 2, 3, 4]]'
  kiln op 'layer_norm {}' --weights encoder:layers.0.norm x=x.npy --out results
  kiln op 'layer_norm {}' 'x:BF16=[1, 2, 3, 4]'
  kiln op 'conv_transpose1d {"stride": [2], "groups": 1}' x=x.npy weight=w.npy)";

constexpr std::string_view kInferExamples = R"(
Examples:
  kiln infer layer_norm 'x=[[1, 2, 3, 4, 5, 6, 7, 8]]'
  kiln infer encoder --model-version 2 x=x.npy --outputs y --out results)";

struct CallArguments {
  std::optional<int64_t> version;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::optional<std::string> out;
  bool json = false;
};

struct OpArguments : CallArguments {
  std::string op;
  std::optional<std::string> weights;
};

struct InferArguments : CallArguments {
  std::string model;
};

absl::Status Deliver(const CallResult& result, std::vector<std::string> warnings,
                     const CallArguments& arguments) {
  warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
  if (arguments.out) {
    ABSL_RETURN_IF_ERROR(SaveOutputs(result.outputs, *arguments.out));
  }
  if (arguments.json) {
    ABSL_RETURN_IF_ERROR(PrintOutputsAsJson(absl::StrCat(R"("version": )", result.version),
                                            result.outputs, warnings, arguments.out, std::cout));
  } else if (!arguments.out) {
    ABSL_RETURN_IF_ERROR(PrintOutputs(result.outputs, std::cout));
  }
  if (!std::cout.flush()) return absl::DataLossError("cannot write to standard output");
  for (const std::string& warning : warnings) Warn(warning);
  return absl::OkStatus();
}

bool NamesJsonFile(std::string_view argument) {
  return absl::EndsWithIgnoreCase(argument, ".json") && !absl::StrContains(argument, '=');
}

// The op in `pieces`, each of which is text or names a file.
absl::StatusOr<v1::Op> LoadOp(const std::vector<std::string>& pieces) {
  std::string text;
  for (const std::string& piece : pieces) {
    ABSL_ASSIGN_OR_RETURN(const std::string part,
                          NamesJsonFile(piece) ? ReadArgumentText(piece) : piece);
    absl::StrAppend(&text, " ", part);
  }
  absl::StatusOr<v1::Op> op = ParseOpArgument(text);
  if (op.ok() || !NamesJsonFile(pieces.back())) return op;
  return About(pieces.back(), op.status());
}

absl::StatusOr<CallOptions::Weights> ParseWeights(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--weights takes MODEL:PATH, or MODEL:. for the root, but got ", Quoted(text)));
  }
  return CallOptions::Weights{text.substr(0, colon), text.substr(colon + 1)};
}

absl::Status RunOp(const Client& client, const OpArguments& arguments) {
  std::vector<std::string> pieces = {arguments.op};
  std::span<const std::string> texts = arguments.inputs;
  if (!texts.empty() && (texts.front().starts_with('{') || NamesJsonFile(texts.front()))) {
    // The attributes, as an argument of their own.
    pieces.push_back(texts.front());
    texts = texts.subspan(1);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::Op op, LoadOp(pieces));
  CallOptions options{.version = arguments.version, .outputs = arguments.outputs};
  if (arguments.weights) {
    ABSL_ASSIGN_OR_RETURN(options.weights, ParseWeights(*arguments.weights));
  }
  std::vector<std::string> warnings;
  const auto usual_type = [&](std::string_view name) { return UsualInputType(op, name); };
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> inputs, LoadInputs(texts, usual_type, warnings));
  ABSL_ASSIGN_OR_RETURN(const CallResult result, client.Execute(op, std::move(inputs), options));
  return Deliver(result, std::move(warnings), arguments);
}

absl::Status RunInfer(const Client& client, const InferArguments& arguments) {
  const CallOptions options{.version = arguments.version, .outputs = arguments.outputs};
  std::optional<v1::DescribeResponse> model;
  const auto declared_type = [&](std::string_view name) -> absl::StatusOr<DType> {
    if (!model) {
      ABSL_ASSIGN_OR_RETURN(model, client.Describe(arguments.model, options));
    }
    return DeclaredInputType(*model, name);
  };
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> inputs,
                        LoadInputs(arguments.inputs, declared_type, warnings));
  ABSL_ASSIGN_OR_RETURN(const CallResult result,
                        client.Infer(arguments.model, std::move(inputs), options));
  return Deliver(result, std::move(warnings), arguments);
}

void AddCallFlags(CLI::App& command, CallArguments& arguments) {
  AddTensorFlags(command, arguments.inputs, arguments.outputs);
  AddJsonFlag(command, arguments.json);
  command.add_option("--out", arguments.out, "Write each output to DIR/NAME.npy, not as text")
      ->type_name("DIR");
}

}  // namespace

void AddOpCommand(CommandLine& line) {
  const auto [op, arguments] =
      AddServerCommand(line, {"op", "Run one op", absl::StrCat(kValuesHelp, kOpExamples)}, RunOp);
  op.add_option("op", arguments.op, "'OP { ATTRS }', in protobuf's text format or as JSON")
      ->required();
  CLI::Option* weights =
      op.add_option("--weights", arguments.weights, "Take the op's weights from a hosted record")
          ->type_name("MODEL:PATH");
  AddVersionFlag(op, arguments.version)->needs(weights);
  AddCallFlags(op, arguments);
}

void AddInferCommand(CommandLine& line) {
  const auto [infer, arguments] = AddServerCommand(
      line, {"infer", "Run a model", absl::StrCat(kValuesHelp, kInferExamples)}, RunInfer);
  AddModelName(infer, arguments.model);
  AddVersionFlag(infer, arguments.version);
  AddCallFlags(infer, arguments);
}

}  // namespace kiln
