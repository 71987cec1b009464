// kiln pull, which downloads models from the Hugging Face Hub.

#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/command_line.h"
#include "client/cli/commands/commands.h"
#include "client/cli/terminal/print.h"
#include "core/errors/quote.h"
#include "core/hub/snapshot.h"

namespace kiln {
namespace {

struct PullArguments {
  std::vector<std::string> ids;
};

constexpr std::string_view kPullHelp = R"(
It downloads what kiln-server --model-id needs into the Hub's own cache, checks
the hash of every file, and prints each model's folder. It calls no Kiln server.
HF_HOME, HF_TOKEN, HF_ENDPOINT and the Hub's other variables apply.

Examples:
  kiln pull sentence-transformers/all-MiniLM-L6-v2
  HF_HOME=/cache kiln pull cross-encoder/ms-marco-MiniLM-L6-v2@main)";

absl::Status RunPull(const PullArguments& arguments) {
  std::vector<hub::Id> ids;
  for (const std::string& text : arguments.ids) {
    ABSL_ASSIGN_OR_RETURN(ids.emplace_back(), hub::Id::Parse(text));
  }
  ABSL_ASSIGN_OR_RETURN(const hub::Settings settings, hub::Settings::FromEnvironment());
  for (const hub::Id& id : ids) {
    const std::string subject = id.Text();
    const absl::StatusOr<hub::Snapshot> snapshot = hub::FetchSnapshot(
        settings, id, {.verify = true},
        {.inform =
             [&](std::string_view line) { std::cerr << absl::StrCat(subject, ": ", line, "\n"); },
         .warn = [&](std::string_view line) { Warn(absl::StrCat(subject, ": ", line)); },
         .bar = true});
    ABSL_RETURN_IF_ERROR(About(subject, snapshot.status()));
    std::cout << snapshot->folder.native() << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace

void AddPullCommand(CommandLine& line) {
  const auto [pull, arguments] =
      AddCommand(line, {"pull", "Download models from the Hugging Face Hub", kPullHelp}, RunPull);
  pull.add_option("ID", arguments.ids, "A model's id, and perhaps a branch, tag or commit")
      ->type_name("OWNER/NAME[@REVISION]")
      ->required();
}

}  // namespace kiln
