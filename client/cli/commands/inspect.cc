// kiln inspect.

#include "client/cli/records/inspect.h"

#include <iostream>

#include "absl/status/status_macros.h"
#include "client/cli/commands/command_line.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/flags.h"
#include "client/cli/records/open.h"

namespace kiln {
namespace {

constexpr std::string_view kInspectHelp = R"(
The content decides the format: Burn's named MessagePack, JSON or bincode, plain
or gzipped, burnpack, or safetensors. No record says what its modules are, so
their kinds are guesses from their fields.

Examples:
  kiln inspect deploy/models/zoo/1/model.mpk
  kiln inspect model.bpk --stats --json)";

struct InspectArguments {
  std::string file;
  bool json = false;
  bool statistics = false;
  RecordLimits limits;
};

absl::Status RunInspect(const InspectArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const Record record, OpenRecord(arguments.file, arguments.limits));
  (arguments.json ? PrintRecordAsJson : PrintRecord)(record, arguments.statistics, std::cout);
  return absl::OkStatus();
}

}  // namespace

void AddInspectCommand(CommandLine& line) {
  const auto [inspect, arguments] =
      AddCommand(line, {"inspect", "Show what a record holds", kInspectHelp}, RunInspect);
  inspect.add_option("FILE", arguments.file, "The record")->type_name("")->required();
  AddJsonFlag(inspect, arguments.json);
  inspect.add_flag("--stats", arguments.statistics,
                   "Add each tensor's min, max, mean and count of values that are not finite");
  AddLimitFlags(inspect, arguments.limits);
  line.taking_empty_values.insert(&inspect);
}

}  // namespace kiln
