// The commands that call a server: their flags for reaching it, and their client.

#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "client/cli/commands/command_line.h"
#include "kiln/client.h"

namespace kiln {

// Defaults for --timeout. A command whose time grows with the model's size has no time limit.
inline constexpr const char* kUsualTimeout = "60";
inline constexpr const char* kNoTimeout = "inf";

// `timeout` is the default that the help states.
void AddServerFlags(CLI::App& command, ServerArguments& arguments,
                    const std::string& timeout = "the command's");

// Adds a command that has those flags, and calls `run` with a client of that server. An error
// message gains what gRPC's leaves out: which server it was, and which flag may help.
// `options` has the client's settings for which there is no flag.
CLI::App& AddServerCommand(CommandLine& line, const CommandInfo& info,
                           std::function<absl::Status(const Client&)> run, const char* timeout,
                           const ClientOptions& options = {});

template <typename Arguments>
Command<Arguments> AddServerCommand(CommandLine& line, const CommandInfo& info,
                                    absl::Status (*run)(const Client&, const Arguments&),
                                    const char* timeout = kUsualTimeout,
                                    const ClientOptions& options = {}) {
  const auto arguments = std::make_shared<Arguments>();
  const auto bound = [run, arguments](const Client& client) { return run(client, *arguments); };
  return {AddServerCommand(line, info, bound, timeout, options), *arguments};
}

}  // namespace kiln
