#include "client/cli/commands/train.h"

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/inputs.h"
#include "client/cli/values/op_argument.h"
#include "client/cli/values/outputs.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"
#include "kiln/training.h"

namespace kiln {
namespace {

absl::StatusOr<v1::AdaGradConfig> LoadTrainConfig(const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadArgumentText(file));
  // Burn's examples save the optimizer's config within the one for the whole training.
  const auto whole = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (whole.contains("optimizer")) text = whole["optimizer"].dump();
  absl::StatusOr<v1::AdaGradConfig> config = ParseAdaGradConfig(text);
  ABSL_RETURN_IF_ERROR(About(file, config.status()));
  return config;
}

absl::StatusOr<std::vector<v1::Tensor>> LoadFloats(const TrainArguments& arguments,
                                                   std::vector<std::string>& warnings) {
  return LoadInputs(arguments.tensors, [](std::string_view) { return DType::kFp32; }, warnings);
}

absl::StatusOr<v1::StepRequest::Norm> MakeNormStep(const TrainArguments& arguments,
                                                   std::vector<v1::Tensor> tensors) {
  v1::StepRequest::Norm norm;
  ABSL_ASSIGN_OR_RETURN(*norm.mutable_op(), ParseOpArgument(*arguments.op));
  norm.set_path(arguments.module);
  if (arguments.momentum) norm.set_momentum(*arguments.momentum);
  for (v1::Tensor& tensor : tensors) {
    const bool has_objective = norm.has_target() || norm.has_diff_y();
    if (tensor.name() == "x" && !norm.has_x()) {
      *norm.mutable_x() = std::move(tensor);
    } else if (tensor.name() == "target" && !has_objective) {
      *norm.mutable_target() = std::move(tensor);
    } else if (tensor.name() == "diff_y" && !has_objective) {
      *norm.mutable_diff_y() = std::move(tensor);
    } else {
      return absl::InvalidArgumentError(absl::StrCat(
          "--op takes x and either target or diff_y, so ", Quoted(tensor.name()), " has no place"));
    }
  }
  return norm;
}

template <typename Warnings>
void WarnOfAll(const Warnings& warnings) {
  for (const std::string& warning : warnings) Warn(warning);
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

absl::Status PrintStatesAsJson(const v1::GetResponse& response,
                               const std::vector<v1::Tensor>& tensors,
                               const std::optional<std::string>& folder) {
  ABSL_ASSIGN_OR_RETURN(const std::string run, MessageJson(response.run()));
  std::vector<std::string> times;
  for (const v1::LrDecayState& state : response.states()) {
    times.push_back(absl::StrCat(JsonString(state.path()), ": ", state.time()));
  }
  return PrintOutputsAsJson(
      absl::StrCat(R"("run": )", run, R"(, "times": {)", absl::StrJoin(times, ", "), "}"), tensors,
      {}, folder, std::cout);
}

void PrintStates(const v1::GetResponse& response) {
  const v1::TrainingRun& run = response.run();
  PrintTable({{"MODEL", "RUN", "STEP", "UNPUBLISHED", "BASE", "MEMORY"},
              {Printable(run.model()), Printable(run.id()), absl::StrCat(run.step()),
               absl::StrCat(run.step() - run.base_step()), absl::StrCat(run.base_version()),
               FormatBytes(run.bytes())}});
  std::map<std::string_view, std::string> shapes;
  for (const v1::TensorInfo& parameter : run.parameters()) {
    shapes[parameter.name()] =
        FormatShape(Shape(parameter.shape().begin(), parameter.shape().end()));
  }
  std::vector<Row> rows = {{"PARAMETER", "SHAPE", "TIME"}};
  for (const v1::LrDecayState& state : response.states()) {
    rows.push_back({Printable(state.path()), shapes[state.path()], absl::StrCat(state.time())});
  }
  std::cout << '\n';
  PrintTable(rows);
}

}  // namespace

absl::Status RunTrainStart(const Client& client, const TrainArguments& arguments) {
  v1::StartRequest request;
  request.set_model(arguments.model);
  request.mutable_parameters()->Assign(arguments.parameters.begin(), arguments.parameters.end());
  if (arguments.version) request.set_version(*arguments.version);
  if (arguments.fresh) request.set_fresh(true);
  if (arguments.config) {
    ABSL_ASSIGN_OR_RETURN(*request.mutable_config(), LoadTrainConfig(*arguments.config));
  }
  if (arguments.optimizer) {
    ABSL_ASSIGN_OR_RETURN(*request.mutable_optimizer_record(),
                          ReadArgumentFile(*arguments.optimizer));
  }
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> sums, LoadFloats(arguments, warnings));
  for (v1::Tensor& sum : sums) {
    v1::LrDecayState& state = *request.add_states();
    state.set_path(sum.name());
    state.set_time(*arguments.time);
    *state.mutable_sum() = std::move(sum);
  }
  ABSL_ASSIGN_OR_RETURN(const Training training, Training::Start(client, std::move(request)));
  WarnOfAll(warnings);
  WarnOfAll(training.warnings());
  const v1::TrainingRun& run = training.started();
  if (arguments.json) return PrintJson(run);
  std::cout << "started run " << Printable(run.id()) << " of " << Printable(run.model())
            << " version " << run.base_version() << " at step " << run.step() << ", with "
            << Counted(run.parameters_size(), "parameter") << '\n';
  return absl::OkStatus();
}

absl::Status RunTrainStep(const Client& client, const TrainArguments& arguments) {
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> tensors, LoadFloats(arguments, warnings));
  std::optional<v1::StepRequest::Norm> norm;
  if (arguments.op) {
    ABSL_ASSIGN_OR_RETURN(norm, MakeNormStep(arguments, std::exchange(tensors, {})));
  }
  ABSL_ASSIGN_OR_RETURN(Training training, Training::Find(client, arguments.model, arguments.run));
  const double rate = arguments.learning_rate;
  ABSL_ASSIGN_OR_RETURN(v1::StepResponse response,
                        norm ? training.StepNorm(*arguments.step, rate, *std::move(norm))
                             : training.Step(*arguments.step, rate, std::move(tensors)));
  if (arguments.out) {
    ABSL_RETURN_IF_ERROR(SaveOutputs({&response.diff_x(), 1}, *arguments.out));
  }
  WarnOfAll(warnings);
  WarnOfAll(response.warnings());
  response.clear_diff_x();
  if (arguments.json) return PrintJson(response);
  std::cout << "step " << response.step()
            << (response.has_loss() ? absl::StrFormat(": loss %.6g", response.loss()) : "") << '\n';
  return absl::OkStatus();
}

absl::Status RunTrainPublish(const Client& client, const TrainArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(Training training, Training::Find(client, arguments.model, arguments.run));
  v1::PublishRequest request;
  if (arguments.step) request.set_step(*arguments.step);
  if (arguments.keep) request.set_keep(*arguments.keep);
  if (arguments.precision == "half") request.set_precision(v1::FP16);
  if (arguments.precision == "double") request.set_precision(v1::FP64);
  ABSL_ASSIGN_OR_RETURN(const v1::PublishResponse response, training.Publish(std::move(request)));
  WarnOfAll(response.warnings());
  if (!response.serving()) {
    Warn("a pin or a newer version keeps it from serving; see kiln load --pin");
  }
  if (arguments.json) return PrintJson(response);
  std::cout << (response.created() ? "published" : "already published") << " step "
            << response.step() << " as " << Printable(arguments.model) << " version "
            << response.version() << '\n';
  for (const int64_t version : response.removed_versions()) {
    std::cout << "removed version " << version << '\n';
  }
  return absl::OkStatus();
}

absl::Status RunTrainGet(const Client& client, const TrainArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(Training training, Training::Find(client, arguments.model, arguments.run));
  const bool both = arguments.out && !arguments.sums && !arguments.weights;
  v1::GetRequest request;
  request.mutable_parameters()->Assign(arguments.parameters.begin(), arguments.parameters.end());
  request.set_omit_sums(!arguments.sums && !both);
  request.set_weights(arguments.weights || both);
  ABSL_ASSIGN_OR_RETURN(const v1::GetResponse response, training.Get(std::move(request)));
  std::vector<v1::Tensor> tensors(response.weights().begin(), response.weights().end());
  for (const v1::LrDecayState& state : response.states()) {
    if (state.has_sum()) tensors.emplace_back(state.sum()).set_name(state.path() + ".sum");
  }
  if (arguments.out) {
    ABSL_RETURN_IF_ERROR(SaveOutputs(tensors, *arguments.out));
  }
  if (arguments.json) return PrintStatesAsJson(response, tensors, arguments.out);
  PrintStates(response);
  if (arguments.out || tensors.empty()) return absl::OkStatus();
  return PrintOutputs(tensors, std::cout << '\n');
}

absl::Status RunTrainStop(const Client& client, const TrainArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(Training training, Training::Find(client, arguments.model, arguments.run));
  ABSL_ASSIGN_OR_RETURN(const v1::StopResponse response, training.Stop());
  const v1::TrainingRun& run = response.run();
  if (run.step() > run.base_step()) {
    Warn("dropped " + Counted(run.step() - run.base_step(), "unpublished step"));
  }
  if (arguments.json) return PrintJson(run);
  std::cout << "stopped run " << Printable(run.id()) << " of " << Printable(run.model())
            << " at step " << run.step() << '\n';
  return absl::OkStatus();
}

}  // namespace kiln
