// kiln train, and its five commands.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's name.
class App;
}

namespace kiln {

class Client;

// The command line, as typed. Each command reads the fields that it has flags for.
struct TrainArguments {
  std::string model;
  std::string run;
  std::vector<std::string> parameters;
  // NAME=VALUE.
  std::vector<std::string> tensors;
  std::optional<std::string> out;
  bool json = false;

  std::optional<int64_t> version;
  std::optional<std::string> config;
  std::optional<std::string> optimizer;
  bool fresh = false;
  std::optional<int64_t> time;

  std::optional<int64_t> step;
  double learning_rate = 0;
  std::optional<std::string> op;
  std::string module;
  std::optional<double> momentum;

  std::string precision = "full";
  std::optional<int64_t> keep;

  bool sums = false;
  bool weights = false;
};

absl::Status RunTrainStart(const Client& client, const TrainArguments& arguments);
absl::Status RunTrainStep(const Client& client, const TrainArguments& arguments);
absl::Status RunTrainPublish(const Client& client, const TrainArguments& arguments);
absl::Status RunTrainGet(const Client& client, const TrainArguments& arguments);
absl::Status RunTrainStop(const Client& client, const TrainArguments& arguments);

// Adds to `parent` a command that has the server's flags and calls `run`. One that is `slow` takes
// as long as the model is large.
using RemoteCommandAdder = std::function<CLI::App&(
    CLI::App& parent, const char* name, const char* summary, std::string_view footer, bool slow,
    std::function<absl::Status(const Client&)> run)>;

// Returns the command `train`.
CLI::App& AddTrainCommands(CLI::App& app, const RemoteCommandAdder& add);

}  // namespace kiln
