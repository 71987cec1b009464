// kiln models, kiln load and kiln unload.

#include <iostream>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
#include "client/cli/values/description.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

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

struct ModelsArguments {
  // Empty to list them all.
  std::string model;
  std::optional<int64_t> version;
  bool plan = false;
  bool json = false;
};

struct LoadArguments {
  std::string model;
  std::optional<std::string> pin;
  bool json = false;
};

struct UnloadArguments {
  std::string model;
  bool json = false;
};

absl::Status PrintModels(std::span<const v1::ModelSummary> models, bool json) {
  if (!json) {
    PrintSummaries(models);
    return absl::OkStatus();
  }
  v1::ListResponse list;
  list.mutable_models()->Assign(models.begin(), models.end());
  return PrintJson(list);
}

absl::StatusOr<v1::Pin> ParsePin(std::string_view text) {
  v1::Pin pin;
  pin.set_all(text == "all");
  if (text == "all" || text == "newest") return pin;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    int64_t version = 0;
    if (!absl::SimpleAtoi(part, &version) || version < 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--pin takes newest, all, or versions such as 3 or 3,5, but got ", Quoted(text)));
    }
    pin.add_versions(version);
  }
  return pin;
}

absl::Status RunModels(const Client& client, const ModelsArguments& arguments) {
  if (arguments.model.empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto models, client.List());
    return PrintModels(models, arguments.json);
  }
  ABSL_ASSIGN_OR_RETURN(
      const v1::DescribeResponse model,
      client.Describe(arguments.model, {.version = arguments.version, .plan = arguments.plan}));
  if (arguments.plan && !model.summary().has_graph()) {
    return absl::FailedPreconditionError(
        absl::StrCat(Quoted(arguments.model), " has no manifest, and so no plan"));
  }
  if (arguments.json) return PrintJson(model);
  PrintDescription(model, arguments.plan);
  return absl::OkStatus();
}

absl::Status RunLoad(const Client& client, const LoadArguments& arguments) {
  std::optional<v1::Pin> pin;
  if (arguments.pin) {
    ABSL_ASSIGN_OR_RETURN(pin, ParsePin(*arguments.pin));
  }
  std::optional<Progress> progress(std::in_place, "loading");
  ABSL_ASSIGN_OR_RETURN(const auto models, client.Load(arguments.model, pin));
  progress.reset();
  return PrintModels(models, arguments.json);
}

absl::Status RunUnload(const Client& client, const UnloadArguments& arguments) {
  ABSL_RETURN_IF_ERROR(client.Unload(arguments.model));
  std::cout << (arguments.json ? absl::StrCat(R"({"unloaded": )", JsonString(arguments.model), "}")
                               : "unloaded " + Printable(arguments.model))
            << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddModelsCommand(CommandLine& line) {
  const auto [models, arguments] = AddServerCommand(
      line, {"models", "List the server's models, or describe one", kModelsExamples}, RunModels);
  CLI::Option* name = models.add_option("model", arguments.model, "The model to describe");
  AddVersionFlag(models, arguments.version)->needs(name);
  models.add_flag("--plan", arguments.plan, "Show the steps of its graph, and where the time goes")
      ->needs(name);
  AddJsonFlag(models, arguments.json);
}

void AddLoadCommand(CommandLine& line) {
  const auto [load, arguments] = AddServerCommand(
      line, {"load", "Serve what is now in a model's folder", kLoadExamples}, RunLoad, kNoTimeout);
  AddModelName(load, arguments.model);
  load.add_option("--pin", arguments.pin, "From now on, serve newest, all, or versions such as 3,5")
      ->type_name("VERSIONS");
  AddJsonFlag(load, arguments.json);
}

void AddUnloadCommand(CommandLine& line) {
  const auto [unload, arguments] = AddServerCommand(
      line, {"unload", "Stop serving a model; its files stay", kUnloadExamples}, RunUnload);
  AddModelName(unload, arguments.model);
  AddJsonFlag(unload, arguments.json);
}

}  // namespace kiln
