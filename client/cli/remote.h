// The commands that call a server. They print results on standard output and, only if they
// succeed, warnings on standard error.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kiln {

class Client;

// The command line, as typed. Each command reads the fields that it has flags for.
struct RemoteArguments {
  // The op or the model.
  std::string target;
  std::optional<int64_t> version;

  std::vector<std::string> inputs;
  std::optional<std::string> weights;
  std::vector<std::string> outputs;
  std::optional<std::string> out;

  std::optional<std::string> pin;
  std::vector<std::string> paths;
  bool json = false;
  bool wait = false;
  bool plan = false;

  std::vector<std::string> sizes;
  std::vector<int> concurrency = {1, 8};
  double seconds = 3;
};

// In calls.cc.
absl::Status RunOpCommand(const Client& client, const RemoteArguments& arguments);
absl::Status RunInferCommand(const Client& client, const RemoteArguments& arguments);
absl::Status RunHealthCommand(const Client& client, const RemoteArguments& arguments);

// In bench.cc.
absl::Status RunBenchCommand(const Client& client, const RemoteArguments& arguments);

// In models.cc.
absl::Status RunModelsCommand(const Client& client, const RemoteArguments& arguments);
absl::Status RunLoadCommand(const Client& client, const RemoteArguments& arguments);
absl::Status RunUnloadCommand(const Client& client, const RemoteArguments& arguments);
absl::Status RunUploadCommand(const Client& client, const RemoteArguments& arguments);
absl::Status RunExportCommand(const Client& client, const RemoteArguments& arguments);

}  // namespace kiln
