// kiln train, and its five commands.

#include <iostream>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/paths.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/inputs.h"
#include "client/cli/values/op_argument.h"
#include "client/cli/values/outputs.h"
#include "client/cli/values/train_config.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"
#include "kiln/training.h"

namespace kiln {
namespace {

constexpr std::string_view kTrainHelp = R"(
Each needs the server's admin token. A run's steps are in the server's memory
only, until they are published.

Example:
  export KILN_TOKEN_FILE=admin.token
  kiln train start encoder --parameters '*.norm.*'
  kiln train step encoder --step 1 --lr 0.01 layers.0.norm.gamma=gradient.npy
  kiln train publish encoder
  kiln train stop encoder)";

constexpr std::string_view kTrainStartHelp = R"(
It resumes from the version's optimizer record and settings, if it has them.

Examples:
  kiln train start encoder --config adagrad.json --parameters '*.norm.*'
  kiln train start encoder --optimizer checkpoint/optim-10.mpk
  kiln train start encoder --time 10 norm.gamma=sum.npy)";

constexpr std::string_view kTrainStepHelp = R"(
VALUE is a .npy file or a JSON array. Without --op, each is the gradient of the
parameter that it is named for. With it, they are x and either target or diff_y.
A step is safe to repeat.

Examples:
  kiln train step encoder --step 1 --lr 0.01 norm.gamma=dg.npy norm.beta=db.npy
  kiln train step encoder --step 2 --lr 0.1 --op 'layer_norm {}' --module norm \
    x=x.npy target=y.npy)";

constexpr std::string_view kTrainPublishHelp = R"(
Examples:
  kiln train publish encoder
  kiln train publish encoder --keep 3)";

constexpr std::string_view kTrainGetHelp = R"(
Examples:
  kiln train get encoder
  kiln train get encoder --parameters 'norm.*' --sums --weights --out state)";

constexpr std::string_view kTrainStopHelp = R"(
Example:
  kiln train stop encoder)";

struct TrainArguments {
  std::string model;
  bool json = false;
};

struct TrainStartArguments : TrainArguments {
  std::optional<std::string> config;
  std::vector<std::string> parameters;
  std::optional<int64_t> version;
  std::optional<std::string> optimizer;
  bool fresh = false;
  std::vector<std::string> sums;
  std::optional<int64_t> time;
};

// For the commands that act on a run that has started.
struct TrainRunArguments : TrainArguments {
  std::string run;
};

struct TrainStepArguments : TrainRunArguments {
  int64_t step = 0;
  double learning_rate = 0;
  std::vector<std::string> tensors;
  std::optional<std::string> op;
  std::string module;
  std::optional<double> momentum;
  std::optional<std::string> out;
};

struct TrainPublishArguments : TrainRunArguments {
  std::optional<int64_t> step;
  std::string precision = "full";
  std::optional<int64_t> keep;
};

struct TrainGetArguments : TrainRunArguments {
  std::vector<std::string> parameters;
  bool sums = false;
  bool weights = false;
  std::optional<std::string> out;
};

absl::StatusOr<std::vector<v1::Tensor>> LoadFloats(const std::vector<std::string>& texts,
                                                   std::vector<std::string>& warnings) {
  return LoadInputs(texts, [](std::string_view) { return DType::kFp32; }, warnings);
}

absl::StatusOr<v1::StepRequest::Norm> MakeNormStep(const TrainStepArguments& arguments,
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

absl::Status RunTrainStart(const Client& client, const TrainStartArguments& arguments) {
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
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> sums, LoadFloats(arguments.sums, warnings));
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

absl::Status RunTrainStep(const Client& client, const TrainStepArguments& arguments) {
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Tensor> tensors, LoadFloats(arguments.tensors, warnings));
  std::optional<v1::StepRequest::Norm> norm;
  if (arguments.op) {
    ABSL_ASSIGN_OR_RETURN(norm, MakeNormStep(arguments, std::exchange(tensors, {})));
  }
  ABSL_ASSIGN_OR_RETURN(Training training, Training::Find(client, arguments.model, arguments.run));
  const double rate = arguments.learning_rate;
  ABSL_ASSIGN_OR_RETURN(v1::StepResponse response,
                        norm ? training.StepNorm(arguments.step, rate, *std::move(norm))
                             : training.Step(arguments.step, rate, std::move(tensors)));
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

absl::Status RunTrainPublish(const Client& client, const TrainPublishArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(Training training, Training::Find(client, arguments.model, arguments.run));
  v1::PublishRequest request;
  if (arguments.step) request.set_step(*arguments.step);
  if (arguments.keep) request.set_keep(*arguments.keep);
  if (arguments.precision == "half") request.set_precision(v1::FP16);
  if (arguments.precision == "double") request.set_precision(v1::FP64);
  ABSL_ASSIGN_OR_RETURN(const v1::PublishResponse response, training.Publish(std::move(request)));
  WarnOfAll(response.warnings());
  if (!response.serving()) {
    Warn("the model is unloaded, or a pin or a newer version keeps it from serving; see kiln load");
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

absl::Status RunTrainGet(const Client& client, const TrainGetArguments& arguments) {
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

absl::Status RunTrainStop(const Client& client, const TrainRunArguments& arguments) {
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

void AddTrainFlags(CLI::App& command, TrainArguments& arguments) {
  AddModelName(command, arguments.model);
  AddJsonFlag(command, arguments.json);
}

void AddRunFlags(CLI::App& command, TrainRunArguments& arguments) {
  AddTrainFlags(command, arguments);
  command.add_option("--run", arguments.run, "The run's id. Default: the model's run")
      ->type_name("ID");
}

void AddPatterns(CLI::App& command, std::vector<std::string>& patterns, const std::string& which) {
  command
      .add_option("--parameters", patterns,
                  which + ", where * is any text. May be repeated. Default: all")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
}

void AddTrainStart(CommandLine& line, CLI::App& train) {
  const auto [start, arguments] = AddServerCommand(
      line, {"start", "Start a run on a copy of the weights", kTrainStartHelp, &train},
      RunTrainStart, kNoTimeout);
  AddTrainFlags(start, arguments);
  start
      .add_option("--config", arguments.config, "Burn's AdaGradConfig, or a config that holds one")
      ->type_name("FILE.json");
  AddPatterns(start, arguments.parameters, "The paths to tune");
  start.add_option("--model-version", arguments.version, "The base. Default: the newest")
      ->type_name("N");
  CLI::Option* optimizer =
      start.add_option("--optimizer", arguments.optimizer, "Resume from this optimizer record")
          ->type_name("FILE");
  start.add_flag("--fresh", arguments.fresh, "Start with no state")->excludes(optimizer);
  CLI::Option* sums =
      start.add_option("sums", arguments.sums, "Sums of squared gradients to resume from")
          ->type_name("PATH=VALUE");
  sums->needs(start.add_option("--time", arguments.time, "The number of steps in those sums")
                  ->type_name("N")
                  ->needs(sums));
}

void AddTrainStep(CommandLine& line, CLI::App& train) {
  const auto [step, arguments] =
      AddServerCommand(line, {"step", "Take one step", kTrainStepHelp, &train}, RunTrainStep);
  AddRunFlags(step, arguments);
  step.add_option("--step", arguments.step, "Its number: one more than the run's")
      ->type_name("N")
      ->required();
  step.add_option("--lr", arguments.learning_rate, "The learning rate")
      ->type_name("RATE")
      ->required();
  step.add_option("tensors", arguments.tensors, "The gradients, or a norm's tensors")
      ->type_name("NAME=VALUE")
      ->required();
  CLI::Option* op = step.add_option("--op", arguments.op, "A norm to run forward and backward")
                        ->type_name("'OP { ATTRS }'");
  op->needs(step.add_option("--module", arguments.module, "Its path in the record; . is the root")
                ->type_name("PATH")
                ->needs(op));
  step.add_option("--momentum", arguments.momentum, "Of a batch_norm's statistics. Default: 0.1")
      ->type_name("N")
      ->needs(op);
  step.add_option("--out", arguments.out, "Write the gradient at x to DIR/diff_x.npy")
      ->type_name("DIR")
      ->needs(op);
}

void AddTrainPublish(CommandLine& line, CLI::App& train) {
  const auto [publish, arguments] = AddServerCommand(
      line, {"publish", "Store the run as a new version, and serve it", kTrainPublishHelp, &train},
      RunTrainPublish, kNoTimeout);
  AddRunFlags(publish, arguments);
  publish.add_option("--step", arguments.step, "Fail unless this is the step that is published")
      ->type_name("N");
  publish.add_option("--precision", arguments.precision, "Default: full. Half loses small sums")
      ->type_name("half|full|double")
      ->check(CLI::IsMember({"half", "full", "double"}).description(""));
  publish.add_option("--keep", arguments.keep, "Then remove all but the newest N versions")
      ->type_name("N");
}

void AddTrainGet(CommandLine& line, CLI::App& train) {
  const auto [get, arguments] = AddServerCommand(
      line, {"get", "Show the run and its state", kTrainGetHelp, &train}, RunTrainGet);
  AddRunFlags(get, arguments);
  AddPatterns(get, arguments.parameters, "The paths to show");
  get.add_flag("--sums", arguments.sums, "Show each sum of squared gradients, as PATH.sum");
  get.add_flag("--weights", arguments.weights, "Show each weight, as PATH");
  get.add_option("--out", arguments.out, "Write those to DIR/NAME.npy; with neither flag, both")
      ->type_name("DIR");
}

void AddTrainStop(CommandLine& line, CLI::App& train) {
  const auto [stop, arguments] = AddServerCommand(
      line, {"stop", "End the run, losing what it has not published", kTrainStopHelp, &train},
      RunTrainStop);
  AddRunFlags(stop, arguments);
}

}  // namespace

void AddTrainCommand(CommandLine& line) {
  CLI::App& train = *line.app.add_subcommand("train", "Tune a hosted model with AdaGrad");
  train.require_subcommand(1)->footer(std::string(kTrainHelp));
  AddTrainStart(line, train);
  AddTrainStep(line, train);
  AddTrainPublish(line, train);
  AddTrainGet(line, train);
  AddTrainStop(line, train);
  AddServerFlags(train, line.server);
}

}  // namespace kiln
