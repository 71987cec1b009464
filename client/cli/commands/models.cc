// kiln models, kiln load and kiln unload.

#include <algorithm>
#include <iostream>
#include <map>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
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

std::string DescribeFallback(const v1::TensorInfo& tensor) {
  if (!tensor.has_fallback()) return "";
  return (tensor.fallback().zeros() ? "zeros like " : "a copy of ") +
         Printable(tensor.fallback().like());
}

void PrintTensors(const char* heading,
                  const google::protobuf::RepeatedPtrField<v1::TensorInfo>& tensors) {
  if (tensors.empty()) return;
  const bool fallbacks = std::ranges::any_of(tensors, &v1::TensorInfo::has_fallback);
  std::vector<Row> rows = {{heading, "TYPE", "SHAPE", fallbacks ? "IF LEFT OUT" : ""}};
  for (const v1::TensorInfo& tensor : tensors) {
    std::vector<std::string> sizes;
    for (int i = 0; i < tensor.shape_size(); ++i) {
      const bool named = i < tensor.axes_size() && !tensor.axes(i).empty();
      sizes.push_back(absl::StrCat(named ? Printable(tensor.axes(i)) + "=" : "", tensor.shape(i)));
    }
    rows.push_back({Printable(tensor.name()), std::string(v1::DataType_Name(tensor.dtype())),
                    absl::StrCat("[", absl::StrJoin(sizes, ", "), "]"), DescribeFallback(tensor)});
  }
  std::cout << '\n';
  PrintTable(rows);
}

// As the name of its command.
std::string TaskName(v1::TextModel::Task task) {
  if (task == v1::TextModel::TASK_UNSPECIFIED) return "tokenize";
  return absl::AsciiStrToLower(v1::TextModel::Task_Name(task));
}

void PrintTextModel(const v1::TextModel& text) {
  std::cout << "\ntask: " << TaskName(text.task()) << '\n';
  if (text.max_tokens() > 0) {
    std::cout << "limit: " << text.max_tokens() << " tokens; a longer text loses its "
              << (text.cut_side() == v1::TextModel::LEFT ? "start" : "end") << '\n';
  }
  for (const auto& [heading, names] :
       {std::pair("labels", &text.labels()), std::pair("pooling", &text.pooling())}) {
    if (!names->empty())
      std::cout << heading << ": " << Printable(absl::StrJoin(*names, ", ")) << '\n';
  }
  const std::map<std::string, std::string> prompts(text.prompts().begin(), text.prompts().end());
  for (const auto& [name, prompt] : prompts) {
    std::cout << "prompt " << Printable(name) << ": \"" << Printable(prompt) << '"'
              << (name == text.default_prompt() ? " (the default)\n" : "\n");
  }
}

void PrintSummaries(std::span<const v1::ModelSummary> models) {
  const bool errors =
      std::ranges::any_of(models, [](const auto& model) { return !model.error().empty(); });
  std::vector<Row> rows = {{"NAME", "VERSION", "STATE", "OFFERS", "MEMORY", errors ? "ERROR" : ""}};
  for (const v1::ModelSummary& model : models) {
    std::vector<std::string> offers;
    if (model.task() != v1::TextModel::TASK_UNSPECIFIED) offers.push_back(TaskName(model.task()));
    if (model.has_graph()) offers.emplace_back("graph");
    if (model.exposes_modules()) offers.emplace_back("modules");
    rows.push_back({Printable(model.name()), absl::StrCat(model.version()),
                    std::string(v1::ModelSummary::State_Name(model.state())),
                    offers.empty() ? "-" : absl::StrJoin(offers, ","),
                    model.bytes() == 0 ? "-" : FormatBytes(model.bytes()),
                    Printable(model.error())});
  }
  PrintTable(rows);
  for (const v1::ModelSummary& model : models) {
    if (model.warning().empty()) continue;
    std::cout << "warning: " << Printable(model.name() + ": " + model.warning()) << '\n';
  }
}

void PrintPlan(const v1::DescribeResponse& model) {
  double total = 0;
  for (const v1::PlanStep& step : model.steps()) total += step.seconds();
  std::vector<Row> rows = {{"TIME", "OP", "NODES", "IMPLEMENTATION", "NOTES"}};
  for (const v1::PlanStep& step : model.steps()) {
    rows.push_back({total > 0 ? absl::StrFormat("%5.1f%%", 100 * step.seconds() / total) : "-",
                    Printable(step.op()), Printable(step.nodes()),
                    step.implementation().empty() ? "kiln" : Printable(step.implementation()),
                    Printable(absl::StrJoin(step.notes(), "; "))});
  }
  std::cout << '\n';
  PrintTable(rows);
  const uint64_t runs = model.timed_runs();
  std::cout << absl::StrFormat(
      "\n%.3f ms a run, %s\n", 1e3 * total / static_cast<double>(std::max<uint64_t>(runs, 1)),
      runs == 0 ? "from the one that warmed the model; send a request for times of your own"
                : absl::StrCat("over ", runs, runs == 1 ? " run" : " runs"));
}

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
  PrintSummaries({&model.summary(), 1});
  if (const v1::ModelSummary& summary = model.summary(); !summary.hub_id().empty()) {
    std::cout << "\nfrom: " << Printable(summary.hub_id() + "@" + summary.hub_commit()) << '\n';
  }
  if (model.has_text()) PrintTextModel(model.text());
  PrintTensors("INPUT", model.inputs());
  PrintTensors("OUTPUT", model.outputs());
  if (arguments.plan) {
    PrintPlan(model);
  } else {
    PrintTensors("WEIGHT", model.weights());
  }
  const bool has_precision = model.precision() != v1::DATA_TYPE_UNSPECIFIED;
  if (has_precision || !model.warnings().empty()) std::cout << '\n';
  if (has_precision) std::cout << "precision: " << v1::DataType_Name(model.precision()) << '\n';
  for (const std::string& warning : model.warnings()) {
    std::cout << "warning: " << Printable(warning) << '\n';
  }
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
