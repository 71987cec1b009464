#include "client/cli/commands/command_line.h"

#include <cstdlib>
#include <iostream>
#include <new>
#include <utility>
#include <vector>

#include "absl/log/globals.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"

namespace kiln {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

constexpr std::string_view kExamples = R"(
Examples:
  kiln models
  kiln infer layer_norm 'x=[[1, 2, 3, 4, 5, 6, 7, 8]]'
  kiln embed all-MiniLM-L6-v2 'A kiln fires clay.'
  kiln bench layer_norm
  kiln op --help)";

// CLI11 treats an empty value as absent, so a script's unset variable would quietly turn off TLS or
// choose the newest version.
void RefuseEmptyValues(const CommandLine& line, CLI::App& command) {
  if (line.taking_empty_values.contains(&command)) return;
  for (CLI::Option* option : command.get_options()) {
    option->check([](const std::string& value) -> std::string {
      return value.empty() ? "the value is empty" : "";
    });
  }
  for (CLI::App* inner : command.get_subcommands({})) RefuseEmptyValues(line, *inner);
}

// Unlike a text such as "-5", "---" or "-Not bad, at all".
bool LooksLikeFlag(std::string_view argument) {
  const size_t dashes = argument.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) && absl::ascii_isalpha(argument[dashes]) &&
         !absl::StrContains(argument.substr(0, argument.find('=')), ' ');
}

// Gives a command that takes text its words, and leaves a plain word in the place of each. CLI11
// would read "[MASK]" as a list, give "{}", "%%" and "++" meanings of its own, and overlook a "--"
// after the first text.
std::vector<std::string> SetWordsAside(const CommandLine& line,
                                       std::vector<std::string> arguments) {
  const CLI::App* command = &line.app;
  bool has_model = false;
  bool flags_ended = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::string& argument = arguments[i];
    if (!flags_ended && LooksLikeFlag(argument)) {
      const CLI::Option* flag = command->get_option_no_throw(argument);
      if (flag != nullptr && flag->get_items_expected_min() > 0) ++i;
    } else if (command == &line.app) {
      command = line.app.get_subcommand_no_throw(argument);
      if (!line.words.contains(command)) break;
    } else if (!flags_ended && argument == "--") {
      flags_ended = true;
      arguments.erase(arguments.begin() + i--);
    } else if (std::exchange(has_model, true)) {
      line.words.at(command)->push_back(std::exchange(argument, "TEXT"));
    }
  }
  return arguments;
}

// Reads an environment variable. With CLI11's own support, a command's variable would override a
// flag given before the command's name.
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

}  // namespace

CLI::App& AddCommand(CommandLine& line, const CommandInfo& info,
                     std::function<absl::Status()> run) {
  CLI::App& parent = info.parent != nullptr ? *info.parent : line.app;
  return *parent.add_subcommand(info.name, info.summary)
              ->footer(std::string(info.help))
              ->callback([&line, run = std::move(run)] { line.outcome = run(); });
}

int RunCommandLine(int argc, char** argv, std::string_view version,
                   std::initializer_list<void (*)(CommandLine&)> commands) {
  // gRPC logs some failures as well as returning them. GRPC_VERBOSITY overrides this.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  std::ios::sync_with_stdio(false);

  CLI::App app("Calls a Kiln server, and works on records.", "kiln");
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", absl::StrCat("kiln ", version));
  app.require_subcommand(1);
  CommandLine line{app};
  line.server.address = Variable("KILN_ADDRESS").value_or(line.server.address);
  line.server.token_file = Variable("KILN_TOKEN_FILE");
  AddServerFlags(app, line.server);
  for (const auto add : commands) add(line);
  RefuseEmptyValues(line, app);
  // Last, since a command inherits the footer that there is when it is added.
  app.footer(std::string(kExamples));

  try {
    const std::vector<std::string> arguments = SetWordsAside(line, {argv + 1, argv + argc});
    // CLI11 takes them from the back.
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return FailUsage(app, error);
  } catch (const std::bad_alloc&) {
    return Fail(kFailed, "out of memory");
  }
  if (!line.outcome.ok()) {
    return Fail(kFailed, absl::StrCat(line.outcome.message(), " (",
                                      absl::StatusCodeToString(line.outcome.code()), ")"));
  }
  return std::cout.flush() ? EXIT_SUCCESS : Fail(kFailed, "cannot write to standard output");
}

}  // namespace kiln
