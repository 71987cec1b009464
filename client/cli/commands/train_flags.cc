// The flags and the help of kiln train.

#include <CLI/CLI.hpp>
#include <memory>

#include "client/cli/commands/train.h"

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

void AddPatterns(CLI::App& command, TrainArguments& arguments, const std::string& which) {
  command
      .add_option("--parameters", arguments.parameters,
                  which + ", where * is any text. May be repeated. Default: all")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
}

void AddTrainStartFlags(CLI::App& start, TrainArguments& arguments) {
  start
      .add_option("--config", arguments.config, "Burn's AdaGradConfig, or a config that holds one")
      ->type_name("FILE.json");
  AddPatterns(start, arguments, "The paths to tune");
  start.add_option("--model-version", arguments.version, "The base. Default: the newest")
      ->type_name("N");
  CLI::Option* optimizer =
      start.add_option("--optimizer", arguments.optimizer, "Resume from this optimizer record")
          ->type_name("FILE");
  start.add_flag("--fresh", arguments.fresh, "Start with no state")->excludes(optimizer);
  CLI::Option* sums =
      start.add_option("sums", arguments.tensors, "Sums of squared gradients to resume from")
          ->type_name("PATH=VALUE");
  sums->needs(start.add_option("--time", arguments.time, "The number of steps in those sums")
                  ->type_name("N")
                  ->needs(sums));
}

void AddTrainStepFlags(CLI::App& step, TrainArguments& arguments) {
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

void AddTrainPublishFlags(CLI::App& publish, TrainArguments& arguments) {
  publish.add_option("--step", arguments.step, "Fail unless this is the step that is published")
      ->type_name("N");
  publish.add_option("--precision", arguments.precision, "Default: full. Half loses small sums")
      ->type_name("half|full|double")
      ->check(CLI::IsMember({"half", "full", "double"}).description(""));
  publish.add_option("--keep", arguments.keep, "Then remove all but the newest N versions")
      ->type_name("N");
}

void AddTrainGetFlags(CLI::App& get, TrainArguments& arguments) {
  AddPatterns(get, arguments, "The paths to show");
  get.add_flag("--sums", arguments.sums, "Show each sum of squared gradients, as PATH.sum");
  get.add_flag("--weights", arguments.weights, "Show each weight, as PATH");
  get.add_option("--out", arguments.out, "Write those to DIR/NAME.npy; with neither flag, both")
      ->type_name("DIR");
}

}  // namespace

CLI::App& AddTrainCommands(CLI::App& app, const RemoteCommandAdder& add) {
  CLI::App& train = *app.add_subcommand("train", "Tune a hosted model with AdaGrad");
  train.require_subcommand(1)->footer(std::string(kTrainHelp));
  const auto arguments = std::make_shared<TrainArguments>();
  const auto command = [&](const char* name, const char* summary, std::string_view help, bool slow,
                           absl::Status (*run)(const Client&, const TrainArguments&)) -> CLI::App& {
    CLI::App& added = add(train, name, summary, help, slow, [run, arguments](const Client& client) {
      return run(client, *arguments);
    });
    added.add_option("model", arguments->model, "The model's name")->required();
    added.add_flag("--json", arguments->json, "Print one JSON object");
    if (run != RunTrainStart) {
      added.add_option("--run", arguments->run, "The run's id. Default: the model's run")
          ->type_name("ID");
    }
    return added;
  };
  AddTrainStartFlags(command("start", "Start a run on a copy of the weights", kTrainStartHelp, true,
                             RunTrainStart),
                     *arguments);
  AddTrainStepFlags(command("step", "Take one step", kTrainStepHelp, false, RunTrainStep),
                    *arguments);
  AddTrainPublishFlags(command("publish", "Store the run as a new version, and serve it",
                               kTrainPublishHelp, true, RunTrainPublish),
                       *arguments);
  AddTrainGetFlags(command("get", "Show the run and its state", kTrainGetHelp, false, RunTrainGet),
                   *arguments);
  command("stop", "End the run, losing what it has not published", kTrainStopHelp, false,
          RunTrainStop);
  return train;
}

}  // namespace kiln
