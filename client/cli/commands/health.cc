// kiln health.

#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

constexpr std::string_view kHealthExamples = R"(
Examples:
  kiln health --address unix:/run/kiln.sock
  kiln health --wait --timeout 10
  kiln health --embed 'A kiln fires clay.')";

struct HealthArguments {
  bool wait = false;
  std::optional<std::string> embed;
  bool json = false;
};

// The width of the vector that each model which embeds gives for `text`.
absl::StatusOr<std::map<std::string, int>> EmbedWithEach(const Client& client,
                                                         const std::string& text) {
  ABSL_ASSIGN_OR_RETURN(const auto models, client.List());
  std::map<std::string, int> widths;
  for (const v1::ModelSummary& model : models) {
    if (model.state() != v1::ModelSummary::READY || model.task() != v1::TextModel::EMBED) continue;
    ABSL_ASSIGN_OR_RETURN(const v1::EmbedResponse response,
                          client.Embed(model.name(), {text}, {}, {.version = model.version()}));
    widths[model.name()] = response.embeddings(0).values_size();
  }
  return widths;
}

void PrintWidths(const std::map<std::string, int>& widths, bool json) {
  if (json) {
    std::vector<std::string> members;
    members.reserve(widths.size());
    for (const auto& [name, width] : widths) {
      members.push_back(absl::StrCat(JsonString(name), ": ", width));
    }
    std::cout << R"({"ready": true, "embedded": {)" << absl::StrJoin(members, ", ") << "}}\n";
    return;
  }
  std::cout << "ready\n" << (widths.empty() ? "no model embeds\n" : "");
  for (const auto& [name, width] : widths) {
    std::cout << Printable(name) << ": " << width << " values\n";
  }
}

absl::Status RunHealth(const Client& client, const HealthArguments& arguments) {
  ABSL_RETURN_IF_ERROR(client.Health({.wait_for_ready = arguments.wait}));
  if (arguments.embed) {
    ABSL_ASSIGN_OR_RETURN(const auto widths, EmbedWithEach(client, *arguments.embed));
    PrintWidths(widths, arguments.json);
  } else {
    std::cout << (arguments.json ? R"({"ready": true})" : "ready") << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

void AddHealthCommand(CommandLine& line) {
  const auto [health, arguments] = AddServerCommand(
      line, {"health", "Exit with 0 if the server is ready", kHealthExamples}, RunHealth);
  health.add_flag("--wait", arguments.wait, "Wait for it to be ready, up to --timeout");
  health.add_option("--embed", arguments.embed, "Also embed this with each model that embeds")
      ->type_name("TEXT");
  AddJsonFlag(health, arguments.json);
}

}  // namespace kiln
