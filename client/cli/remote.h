// The commands that call a server. They print results on standard output and, only if they
// succeed, warnings on standard error.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kiln {

// The command line, as typed. Each command reads the fields that it has flags for.
struct RemoteArguments {
  std::string address = "127.0.0.1:9000";
  std::string token_file;
  std::string timeout = "60";

  // The op or the model.
  std::string target;
  std::vector<std::string> inputs;
  std::optional<std::string> weights;
  std::optional<int64_t> version;
  std::vector<std::string> outputs;
  std::optional<std::string> out;
  bool wait = false;
};

absl::Status RunOpCommand(const RemoteArguments& arguments);
absl::Status RunInferCommand(const RemoteArguments& arguments);
absl::Status RunModelsCommand(const RemoteArguments& arguments);
absl::Status RunHealthCommand(const RemoteArguments& arguments);

}  // namespace kiln
