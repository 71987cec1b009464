// kiln op, kiln infer and kiln health.

#include <iostream>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/remote.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/inputs.h"
#include "client/cli/values/op_argument.h"
#include "client/cli/values/outputs.h"
#include "core/errors/quote.h"
#include "kiln/client.h"

namespace kiln {
namespace {

absl::Status Deliver(const CallResult& result, std::vector<std::string> warnings,
                     const RemoteArguments& arguments) {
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

}  // namespace

absl::Status RunOpCommand(const Client& client, const RemoteArguments& arguments) {
  std::vector<std::string> pieces = {arguments.target};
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

absl::Status RunInferCommand(const Client& client, const RemoteArguments& arguments) {
  const CallOptions options{.version = arguments.version, .outputs = arguments.outputs};
  std::optional<v1::DescribeResponse> model;
  const auto declared_type = [&](std::string_view name) -> absl::StatusOr<DType> {
    if (!model) {
      ABSL_ASSIGN_OR_RETURN(model, client.Describe(arguments.target, options));
    }
    return DeclaredInputType(*model, name);
  };
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> inputs,
                        LoadInputs(arguments.inputs, declared_type, warnings));
  ABSL_ASSIGN_OR_RETURN(const CallResult result,
                        client.Infer(arguments.target, std::move(inputs), options));
  return Deliver(result, std::move(warnings), arguments);
}

absl::Status RunHealthCommand(const Client& client, const RemoteArguments& arguments) {
  ABSL_RETURN_IF_ERROR(client.Health({.wait_for_ready = arguments.wait}));
  std::cout << (arguments.json ? R"({"ready": true})" : "ready") << '\n';
  return absl::OkStatus();
}

}  // namespace kiln
