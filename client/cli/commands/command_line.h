// How a command joins the command line. Not thread-safe.

#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace kiln {

// The flags that say how to reach a server, as typed.
struct ServerArguments {
  std::string address = "127.0.0.1:9000";
  std::optional<std::string> token_file;
  std::optional<std::string> timeout;
  // Each of the tls_ flags below implies it.
  bool tls = false;
  std::optional<std::string> tls_ca;
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  std::optional<std::string> tls_server_name;
};

struct CommandLine {
  CLI::App& app;
  // All commands share these, since their flags may also come before a command's name.
  ServerArguments server;
  // The commands whose arguments may be empty. The others refuse an empty value.
  std::set<const CLI::App*> taking_empty_values;
  // For each command that takes text, where its arguments after the model's name go, as typed.
  std::map<const CLI::App*, std::vector<std::string>*> words;
  // The result of the command that parsing ran.
  absl::Status outcome;
};

struct CommandInfo {
  const char* name;
  const char* summary;
  // What --help prints after the flags.
  std::string_view help;
  // The command that it belongs to, as `step` does to `train`. Null at the top.
  CLI::App* parent = nullptr;
};

// A command that has been added, and the arguments that its flags are to fill.
template <typename Arguments>
struct Command {
  CLI::App& app;
  Arguments& arguments;
};

// Parsing calls `run` if the command is chosen.
CLI::App& AddCommand(CommandLine& line, const CommandInfo& info, std::function<absl::Status()> run);

template <typename Arguments>
Command<Arguments> AddCommand(CommandLine& line, const CommandInfo& info,
                              absl::Status (*run)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  return {AddCommand(line, info, [run, arguments] { return run(*arguments); }), *arguments};
}

}  // namespace kiln
