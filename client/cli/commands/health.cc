// kiln health.

#include <iostream>

#include "absl/status/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"

namespace kiln {
namespace {

constexpr std::string_view kHealthExamples = R"(
Examples:
  kiln health --address unix:/run/kiln.sock
  kiln health --wait --timeout 10)";

struct HealthArguments {
  bool wait = false;
  bool json = false;
};

absl::Status RunHealth(const Client& client, const HealthArguments& arguments) {
  ABSL_RETURN_IF_ERROR(client.Health({.wait_for_ready = arguments.wait}));
  std::cout << (arguments.json ? R"({"ready": true})" : "ready") << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddHealthCommand(CommandLine& line) {
  const auto [health, arguments] = AddServerCommand(
      line, {"health", "Exit with 0 if the server is ready", kHealthExamples}, RunHealth);
  health.add_flag("--wait", arguments.wait, "Wait for it to be ready, up to --timeout");
  AddJsonFlag(health, arguments.json);
}

}  // namespace kiln
