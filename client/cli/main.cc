// The kiln command: its flags, its help and its exit status.

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/init.h"
#include "client/cli/commands/train.h"
#include "client/cli/records/commands.h"
#include "client/cli/remote.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"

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

constexpr std::string_view kBenchHelp = R"(
Each caller sends a request when its last has been answered. The times include
the network. Inputs that are not given as NAME=VALUE are made up, with a batch of
1 and other open sizes of 128, or of what the model takes. Ctrl-C ends it
early, with the figures so far.

Examples:
  kiln bench layer_norm
  kiln bench encoder --size batch=8 --size length=64 --concurrency 1,4,16
  kiln bench classifier --size image=1,3,224,224 --seconds 10 --json
  kiln bench encoder input_ids=ids.npy)";

constexpr std::string_view kModelsExamples = R"(
Examples:
  kiln models
  kiln models layer_norm
  kiln models layer_norm --plan)";

constexpr std::string_view kLoadExamples = R"(
Examples:
  kiln load encoder --token-file admin.token
  kiln load encoder --pin 3 --token-file admin.token)";

constexpr std::string_view kUnloadExamples = R"(
Example:
  kiln unload encoder --token-file admin.token)";

constexpr std::string_view kUploadExamples = R"(
Examples:
  kiln upload encoder runs/best --token-file admin.token
  kiln upload encoder model.pbtxt model.mpk --model-version 7 --token-file admin.token)";

constexpr std::string_view kExportExamples = R"(
Example:
  kiln export encoder backup/encoder --token-file admin.token)";

constexpr std::string_view kHealthExamples = R"(
Examples:
  kiln health --address unix:/run/kiln.sock
  kiln health --wait --timeout 10)";

constexpr std::string_view kExamples = R"(
Examples:
  kiln models
  kiln infer layer_norm 'x=[[1, 2, 3, 4, 5, 6, 7, 8]]'
  kiln bench layer_norm
  kiln op --help)";

// Commands that take as long as a model is large have no time limit unless given one.
constexpr const char* kUsualTimeout = "60";
constexpr const char* kNoTimeout = "inf";

struct Arguments {
  ServerArguments server;
  RemoteArguments remote;
};

void AddServerFlags(CLI::App& command, ServerArguments& arguments, const std::string& timeout) {
  const auto add = [&](const char* name, const char* type, auto& value, const std::string& help) {
    command.add_option(name, value, help)->type_name(type)->group("SERVER");
  };
  add("--address", "ADDRESS", arguments.address,
      "HOST:PORT or unix:PATH. Default: $KILN_ADDRESS, or else " + ServerArguments().address);
  add("--token-file", "FILE", arguments.token_file,
      "Holds a bearer token. Default: $KILN_TOKEN_FILE");
  add("--timeout", "TIME", arguments.timeout,
      "Seconds to wait, a time such as 250ms, or inf. Default: " + timeout);
  command.add_flag("--tls", arguments.tls, "Use TLS, as each flag below also does")
      ->group("SERVER");
  add("--tls-ca", "FILE", arguments.tls_ca, "The authorities to trust. Default: the system's");
  add("--tls-cert", "FILE", arguments.tls_cert, "This client's certificate, for mutual TLS");
  add("--tls-key", "FILE", arguments.tls_key, "Its private key");
  add("--tls-server-name", "NAME", arguments.tls_server_name,
      "The name in the server's certificate. Default: the address's host");
}

// Adds a command that calls a server, and leaves its status in `outcome`.
struct RemoteCommands {
  CLI::App& Add(const char* name, const char* summary, std::string_view footer,
                absl::Status (*run)(const Client&, const RemoteArguments&),
                const char* timeout = kUsualTimeout) const {
    return AddTo(
        app, name, summary, footer, timeout,
        [&remote = arguments.remote, run](const Client& client) { return run(client, remote); });
  }

  CLI::App& AddTo(CLI::App& parent, const char* name, const char* summary, std::string_view footer,
                  const char* timeout, std::function<absl::Status(const Client&)> run) const {
    CLI::App& command = *parent.add_subcommand(name, summary)->footer(std::string(footer));
    command.callback([&arguments = arguments, &outcome = outcome, run = std::move(run), timeout] {
      if (!arguments.server.timeout) arguments.server.timeout = timeout;
      outcome = WithClient(arguments.server, run);
    });
    AddServerFlags(command, arguments.server, timeout);
    return command;
  }

  CLI::App& app;
  Arguments& arguments;
  absl::Status& outcome;
};

void AddModelName(CLI::App& command, RemoteArguments& arguments) {
  command.add_option("model", arguments.target, "The model's name")->required();
}

void AddJsonFlag(CLI::App& command, RemoteArguments& arguments) {
  command.add_flag("--json", arguments.json, "Print one JSON object");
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
  AddJsonFlag(command, arguments);
}

void AddOutFlag(CLI::App& command, RemoteArguments& arguments) {
  command.add_option("--out", arguments.out, "Write each output to DIR/NAME.npy, not as text")
      ->type_name("DIR");
}

void AddCallCommands(const RemoteCommands& commands) {
  RemoteArguments& arguments = commands.arguments.remote;
  CLI::App& op = commands.Add("op", "Run one op", absl::StrCat(kValues, kOpExamples), RunOpCommand);
  op.add_option("op", arguments.target, "'OP { ATTRS }', in protobuf's text format or as JSON")
      ->required();
  CLI::Option* weights =
      op.add_option("--weights", arguments.weights, "Take the op's weights from a hosted record")
          ->type_name("MODEL:PATH");
  AddVersionFlag(op, arguments)->needs(weights);
  AddTensorFlags(op, arguments);
  AddOutFlag(op, arguments);

  CLI::App& infer =
      commands.Add("infer", "Run a model", absl::StrCat(kValues, kInferExamples), RunInferCommand);
  AddModelName(infer, arguments);
  AddVersionFlag(infer, arguments);
  AddTensorFlags(infer, arguments);
  AddOutFlag(infer, arguments);

  CLI::App& bench = commands.Add("bench", "Measure a model's throughput and latency", kBenchHelp,
                                 RunBenchCommand);
  AddModelName(bench, arguments);
  AddVersionFlag(bench, arguments);
  AddTensorFlags(bench, arguments);
  bench.add_option("--size", arguments.sizes, "An open axis's size, or an input's shape")
      ->type_name("AXIS=N|INPUT=N,...")
      ->allow_extra_args(false);
  bench.add_option("--concurrency", arguments.concurrency, "The numbers of callers. Default: 1,8")
      ->type_name("N,...")
      ->delimiter(',')
      ->check(CLI::Range(1, 1024).description(""))
      ->allow_extra_args(false);
  bench.add_option("--seconds", arguments.seconds, "How long to measure each. Default: 3")
      ->type_name("N");

  CLI::App& health = commands.Add("health", "Exit with 0 if the server is ready", kHealthExamples,
                                  RunHealthCommand);
  health.add_flag("--wait", arguments.wait, "Wait for it to be ready, up to --timeout");
  AddJsonFlag(health, arguments);
}

void AddModelCommands(const RemoteCommands& commands) {
  RemoteArguments& arguments = commands.arguments.remote;
  CLI::App& models = commands.Add("models", "List the server's models, or describe one",
                                  kModelsExamples, RunModelsCommand);
  CLI::Option* name = models.add_option("model", arguments.target, "The model to describe");
  AddVersionFlag(models, arguments)->needs(name);
  models.add_flag("--plan", arguments.plan, "Show the steps of its graph, and where the time goes")
      ->needs(name);
  AddJsonFlag(models, arguments);

  CLI::App& load = commands.Add("load", "Serve what is now in a model's folder", kLoadExamples,
                                RunLoadCommand, kNoTimeout);
  AddModelName(load, arguments);
  load.add_option("--pin", arguments.pin, "From now on, serve newest, all, or versions such as 3,5")
      ->type_name("VERSIONS");
  AddJsonFlag(load, arguments);

  CLI::App& unload = commands.Add("unload", "Stop serving a model; its files stay", kUnloadExamples,
                                  RunUnloadCommand);
  AddModelName(unload, arguments);
  AddJsonFlag(unload, arguments);

  CLI::App& upload = commands.Add("upload", "Send a new version of a model, and serve it",
                                  kUploadExamples, RunUploadCommand, kNoTimeout);
  AddModelName(upload, arguments);
  upload.add_option("paths", arguments.paths, "A version's folder, or its record and manifest")
      ->type_name("PATH")
      ->required();
  AddVersionFlag(upload, arguments)->description("Its version. Default: the next");
  AddJsonFlag(upload, arguments);

  CLI::App& exporter = commands.Add("export", "Fetch the files of a model's version",
                                    kExportExamples, RunExportCommand, kNoTimeout);
  AddModelName(exporter, arguments);
  exporter.add_option("folder,--out", arguments.out, "Where to write them")
      ->type_name("DIR")
      ->required();
  AddVersionFlag(exporter, arguments);
  AddJsonFlag(exporter, arguments);
}

void AddTrainCommand(const RemoteCommands& commands) {
  CLI::App& train =
      AddTrainCommands(commands.app,
                       [&](CLI::App& parent, const char* name, const char* summary,
                           std::string_view footer, bool slow, auto run) -> CLI::App& {
                         return commands.AddTo(parent, name, summary, footer,
                                               slow ? kNoTimeout : kUsualTimeout, std::move(run));
                       });
  AddServerFlags(train, commands.arguments.server, "the command's");
}

// CLI11 takes an empty value for none, so a script's unset variable would quietly turn off TLS or
// choose the newest version.
void RefuseEmptyValues(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    option->check([](const std::string& value) -> std::string {
      return value.empty() ? "the value is empty" : "";
    });
  }
  for (CLI::App* inner : command.get_subcommands({})) RefuseEmptyValues(*inner);
}

// Not CLI11's own reading of variables, by which a command's would beat a flag before its name.
std::optional<std::string> Variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int Fail(int exit_status, std::string_view message) {
  std::cerr << "kiln: " << Printable(message) << '\n';
  return exit_status;
}

int FailUsage(const CLI::App& app, const CLI::ParseError& error) {
  if (const std::vector<CLI::App*> chosen = app.get_subcommands(); !chosen.empty()) {
    std::string command = chosen.front()->get_name();
    for (const CLI::App* inner : chosen.front()->get_subcommands()) {
      absl::StrAppend(&command, " ", inner->get_name());
    }
    return Fail(kBadUsage, absl::StrCat(error.what(), "; see kiln ", command, " --help"));
  }
  std::vector<std::string_view> commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  const std::vector<std::string> unknown = app.remaining();
  const std::string cause = unknown.empty() ? error.what()
                                            : absl::StrCat("unknown ", Quoted(unknown.front()),
                                                           Suggestion(unknown.front(), commands));
  return Fail(kBadUsage, absl::StrCat(cause, "; the commands are ", absl::StrJoin(commands, ", ")));
}

int Main(int argc, char** argv) {
  // gRPC logs some failures as well as returning them. GRPC_VERBOSITY overrides this.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  std::ios::sync_with_stdio(false);

  CLI::App app("Calls a Kiln server, and works on records.", "kiln");
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(1);
  Arguments arguments;
  arguments.server.address = Variable("KILN_ADDRESS").value_or(arguments.server.address);
  arguments.server.token_file = Variable("KILN_TOKEN_FILE");
  // These may also come before the command's name.
  AddServerFlags(app, arguments.server, "the command's");
  absl::Status outcome;
  AddCallCommands({app, arguments, outcome});
  AddModelCommands({app, arguments, outcome});
  AddTrainCommand({app, arguments, outcome});
  AddInitCommand(app, outcome);
  RefuseEmptyValues(app);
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
