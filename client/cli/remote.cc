#include "client/cli/remote.h"

#include <algorithm>
#include <iostream>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/inputs.h"
#include "client/cli/op_argument.h"
#include "client/cli/outputs.h"
#include "core/tensor/text.h"
#include "kiln/client.h"

namespace kiln {
namespace {

using Row = std::vector<std::string>;

absl::StatusOr<Client> Connect(const RemoteArguments& arguments) {
  ClientOptions options;
  const bool parsed = absl::ParseDuration(arguments.timeout, &options.timeout) ||
                      absl::ParseDuration(arguments.timeout + "s", &options.timeout);
  if (!parsed || options.timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--timeout takes seconds above 0, a time such as 250ms, or inf, but got ",
                     Quoted(arguments.timeout)));
  }
  if (!arguments.token_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string file, ReadArgumentFile(arguments.token_file));
    options.token = absl::StripAsciiWhitespace(file);
    if (options.token.empty()) {
      return absl::InvalidArgumentError(arguments.token_file + " holds no token");
    }
  }
  return Client::Create(arguments.address, std::move(options));
}

// Adds what gRPC's own messages leave out: which server, and what limit.
absl::Status InContext(const absl::Status& status, const RemoteArguments& arguments) {
  if (absl::IsDeadlineExceeded(status)) {
    return About(
        absl::StrCat("no answer from ", arguments.address, " within --timeout ", arguments.timeout),
        status);
  }
  return absl::IsUnavailable(status) ? About(arguments.address, status) : status;
}

template <typename T>
absl::StatusOr<T> InContext(absl::StatusOr<T> result, const RemoteArguments& arguments) {
  if (!result.ok()) return InContext(result.status(), arguments);
  return result;
}

absl::StatusOr<std::vector<v1::Tensor>> LoadInputs(
    std::span<const std::string> texts,
    absl::FunctionRef<absl::StatusOr<DType>(std::string_view)> usual_type,
    std::vector<std::string>& warnings) {
  // All of them first: an array that the shell split at its spaces shows only in its later pieces.
  std::vector<InputArgument> arguments;
  for (const std::string& text : texts) {
    ABSL_ASSIGN_OR_RETURN(arguments.emplace_back(), ParseInputArgument(text));
  }
  std::vector<v1::Tensor> inputs;
  for (const InputArgument& argument : arguments) {
    absl::StatusOr<DType> usual = DType::kFp32;
    const absl::StatusOr<Tensor> tensor =
        LoadInput(argument, [&] { return usual = usual_type(argument.name); }, warnings);
    // That failure is not this input's.
    ABSL_RETURN_IF_ERROR(usual.status());
    ABSL_RETURN_IF_ERROR(About(argument.name, tensor.status()));
    inputs.push_back(ViewTensor(argument.name, static_cast<v1::DataType>(tensor->dtype()),
                                {tensor->shape().begin(), tensor->shape().end()}, tensor->bytes(),
                                tensor->buffer()));
  }
  return inputs;
}

absl::Status Deliver(const CallResult& result, std::vector<std::string> warnings,
                     const RemoteArguments& arguments) {
  ABSL_RETURN_IF_ERROR(arguments.out ? SaveOutputs(result.outputs, *arguments.out)
                                     : PrintOutputs(result.outputs, std::cout));
  if (!std::cout.flush()) return absl::DataLossError("cannot write to standard output");
  warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
  for (const std::string& warning : warnings) {
    std::cerr << "kiln: warning: " << Printable(warning) << '\n';
  }
  return absl::OkStatus();
}

absl::StatusOr<CallOptions::Weights> ParseWeights(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--weights takes MODEL:PATH, or MODEL:. for the root, but got ", Quoted(text)));
  }
  return CallOptions::Weights{text.substr(0, colon), text.substr(colon + 1)};
}

size_t Characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

void PrintTable(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Characters(row[i]));
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppend(&line, row[i], std::string(widths[i] - Characters(row[i]) + 2, ' '));
    }
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

void PrintSummaries(std::span<const v1::ModelSummary> models) {
  std::vector<Row> rows = {{"NAME", "VERSION", "STATE", "OFFERS"}};
  for (const v1::ModelSummary& model : models) {
    std::vector<std::string> offers;
    if (model.has_graph()) offers.emplace_back("graph");
    if (model.exposes_modules()) offers.emplace_back("modules");
    if (!model.error().empty()) offers.push_back("nothing: " + Printable(model.error()));
    rows.push_back({Printable(model.name()), absl::StrCat(model.version()),
                    std::string(v1::ModelSummary::State_Name(model.state())),
                    absl::StrJoin(offers, ", ")});
  }
  PrintTable(rows);
}

void PrintTensors(const char* heading,
                  const google::protobuf::RepeatedPtrField<v1::TensorInfo>& tensors) {
  if (tensors.empty()) return;
  std::vector<Row> rows = {{heading, "TYPE", "SHAPE"}};
  for (const v1::TensorInfo& tensor : tensors) {
    std::vector<std::string> sizes;
    for (int i = 0; i < tensor.shape_size(); ++i) {
      const bool named = i < tensor.axes_size() && !tensor.axes(i).empty();
      sizes.push_back(absl::StrCat(named ? Printable(tensor.axes(i)) + "=" : "", tensor.shape(i)));
    }
    rows.push_back({Printable(tensor.name()), std::string(v1::DataType_Name(tensor.dtype())),
                    absl::StrCat("[", absl::StrJoin(sizes, ", "), "]")});
  }
  std::cout << '\n';
  PrintTable(rows);
}

}  // namespace

absl::Status RunOpCommand(const RemoteArguments& arguments) {
  std::string text = arguments.target;
  std::span<const std::string> texts = arguments.inputs;
  if (absl::EndsWithIgnoreCase(text, ".json")) {
    ABSL_ASSIGN_OR_RETURN(text, ReadArgumentFile(arguments.target));
  } else if (!texts.empty() && texts.front().starts_with('{')) {
    // The attributes, as an argument of their own.
    absl::StrAppend(&text, " ", texts.front());
    texts = texts.subspan(1);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::Op op, ParseOpArgument(text));
  CallOptions options{.version = arguments.version, .outputs = arguments.outputs};
  if (arguments.weights) {
    ABSL_ASSIGN_OR_RETURN(options.weights, ParseWeights(*arguments.weights));
  }
  ABSL_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  std::vector<std::string> warnings;
  const auto usual_type = [&](std::string_view name) { return UsualInputType(op, name); };
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> inputs, LoadInputs(texts, usual_type, warnings));
  ABSL_ASSIGN_OR_RETURN(const CallResult result,
                        InContext(client.Execute(op, std::move(inputs), options), arguments));
  return Deliver(result, std::move(warnings), arguments);
}

absl::Status RunInferCommand(const RemoteArguments& arguments) {
  const CallOptions options{.version = arguments.version, .outputs = arguments.outputs};
  ABSL_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  std::optional<v1::DescribeResponse> model;
  const auto declared_type = [&](std::string_view name) -> absl::StatusOr<DType> {
    if (!model) {
      ABSL_ASSIGN_OR_RETURN(model,
                            InContext(client.Describe(arguments.target, options), arguments));
    }
    for (const v1::TensorInfo& input : model->inputs()) {
      if (input.name() == name) return DTypeFromNumber(input.dtype()).value_or(DType::kFp32);
    }
    // The server will say which inputs there are.
    return DType::kFp32;
  };
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> inputs,
                        LoadInputs(arguments.inputs, declared_type, warnings));
  ABSL_ASSIGN_OR_RETURN(
      const CallResult result,
      InContext(client.Infer(arguments.target, std::move(inputs), options), arguments));
  return Deliver(result, std::move(warnings), arguments);
}

absl::Status RunModelsCommand(const RemoteArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  if (arguments.target.empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto models, InContext(client.List(), arguments));
    PrintSummaries(models);
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(
      const v1::DescribeResponse model,
      InContext(client.Describe(arguments.target, {.version = arguments.version}), arguments));
  PrintSummaries({&model.summary(), 1});
  PrintTensors("INPUT", model.inputs());
  PrintTensors("OUTPUT", model.outputs());
  PrintTensors("WEIGHT", model.weights());
  return absl::OkStatus();
}

absl::Status RunHealthCommand(const RemoteArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ABSL_RETURN_IF_ERROR(InContext(client.Health({.wait_for_ready = arguments.wait}), arguments));
  std::cout << "ready\n";
  return absl::OkStatus();
}

}  // namespace kiln
