// The kiln command: its flags, its help and its exit status.

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/str_cat.h"
#include "client/cli/records/commands.h"
#include "client/cli/remote.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

constexpr std::string_view kValues = R"(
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

constexpr std::string_view kModelsExamples = R"(
Examples:
  kiln models
  kiln models layer_norm)";

constexpr std::string_view kHealthExamples = R"(
Examples:
  kiln health --address unix:/run/kiln.sock
  kiln health --wait --timeout 10)";

constexpr std::string_view kExamples = R"(
Examples:
  kiln models
  kiln infer layer_norm 'x=[[1, 2, 3, 4, 5, 6, 7, 8]]'
  kiln op --help)";

void AddServerFlags(CLI::App& command, RemoteArguments& arguments) {
  command
      .add_option("--address", arguments.address,
                  "The server, as HOST:PORT or unix:PATH. Default: $KILN_ADDRESS, or else " +
                      RemoteArguments().address)
      ->type_name("ADDRESS");
  command.add_option("--token-file", arguments.token_file, "A file that holds a bearer token")
      ->type_name("FILE");
  command
      .add_option("--timeout", arguments.timeout,
                  "Seconds to wait for an answer, a time such as 250ms, or inf. Default: " +
                      RemoteArguments().timeout)
      ->type_name("TIME");
}

CLI::Option* AddVersionFlag(CLI::App& command, RemoteArguments& arguments) {
  return command
      .add_option("--model-version", arguments.version, "The model's version. Default: the newest")
      ->type_name("N");
}

void AddTensorFlags(CLI::App& command, RemoteArguments& arguments) {
  command.add_option("inputs", arguments.inputs, "The tensors")->type_name("NAME=VALUE");
  command.add_option("--outputs", arguments.outputs, "The outputs wanted. Default: all")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--out", arguments.out, "Write each output to DIR/NAME.npy, not as text")
      ->type_name("DIR");
}

void AddRemoteCommands(CLI::App& app, RemoteArguments& arguments, absl::Status& outcome) {
  // Also before the command's name.
  AddServerFlags(app, arguments);
  const auto add = [&](const char* name, const char* summary, std::string footer,
                       absl::Status (*run)(const RemoteArguments&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, summary)->footer(std::move(footer));
    command.callback([&, run] { outcome = run(arguments); });
    AddServerFlags(command, arguments);
    return command;
  };

  CLI::App& op = add("op", "Run one op", absl::StrCat(kValues, kOpExamples), RunOpCommand);
  op.add_option("op", arguments.target, "'OP { ATTRS }', in protobuf's text format or as JSON")
      ->required();
  CLI::Option* weights =
      op.add_option("--weights", arguments.weights, "Take the op's weights from a hosted record")
          ->type_name("MODEL:PATH");
  AddVersionFlag(op, arguments)->needs(weights);
  AddTensorFlags(op, arguments);

  CLI::App& infer =
      add("infer", "Run a model", absl::StrCat(kValues, kInferExamples), RunInferCommand);
  infer.add_option("model", arguments.target, "The model's name")->required();
  AddVersionFlag(infer, arguments);
  AddTensorFlags(infer, arguments);

  CLI::App& models = add("models", "List the server's models, or describe one",
                         std::string(kModelsExamples), RunModelsCommand);
  CLI::Option* name = models.add_option("name", arguments.target, "The model to describe");
  AddVersionFlag(models, arguments)->needs(name);

  add("health", "Exit with 0 if the server is ready", std::string(kHealthExamples),
      RunHealthCommand)
      .add_flag("--wait", arguments.wait, "Wait for it to be ready, up to --timeout");
}

int Fail(int exit_status, std::string_view message) {
  std::cerr << "kiln: " << Printable(message) << '\n';
  return exit_status;
}

int FailUsage(const CLI::App& app, const CLI::ParseError& error) {
  if (const std::vector<CLI::App*> chosen = app.get_subcommands(); !chosen.empty()) {
    return Fail(kBadUsage,
                absl::StrCat(error.what(), "; see kiln ", chosen.front()->get_name(), " --help"));
  }
  std::vector<std::string_view> commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  const std::vector<std::string> unknown = app.remaining();
  return Fail(kBadUsage,
              absl::StrCat(unknown.empty() ? error.what() : "unknown " + Quoted(unknown.front()),
                           "; the commands are ", ListNames(commands)));
}

int Main(int argc, char** argv) {
  // gRPC logs some failures as well as returning them. GRPC_VERBOSITY overrides this.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  std::ios::sync_with_stdio(false);

  CLI::App app("Calls a Kiln server, and works on records.", "kiln");
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(1);
  RemoteArguments arguments;
  if (const char* address = std::getenv("KILN_ADDRESS"); address != nullptr && *address != '\0') {
    arguments.address = address;
  }
  absl::Status outcome;
  AddRemoteCommands(app, arguments, outcome);
  AddRecordCommands(app, outcome);
  // Last, since a command inherits the footer that there is when it is added.
  app.footer(std::string(kExamples));

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return FailUsage(app, error);
  } catch (const std::bad_alloc&) {
    return Fail(kFailed, "out of memory");
  }
  if (!outcome.ok()) {
    return Fail(kFailed, absl::StrCat(outcome.message(), " (",
                                      absl::StatusCodeToString(outcome.code()), ")"));
  }
  return std::cout.flush() ? EXIT_SUCCESS : Fail(kFailed, "cannot write to standard output");
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) { return kiln::Main(argc, argv); }
