// The arguments and flags that the commands which take texts or images share.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/commands/command_line.h"
#include "kiln/text.h"

namespace kiln {

struct TaskArguments {
  std::string model;
  // The query, if the command has one, and then the texts or the names of the images.
  std::vector<std::string> words;
  std::optional<std::string> file;
  std::optional<int64_t> version;
  TextSettings settings;
  // --text and --image.
  bool text = false;
  bool image = false;
  bool json = false;
};

// `query` names the argument between the model and the texts, if there is one.
void AddTaskFlags(CommandLine& line, CLI::App& command, TaskArguments& arguments,
                  const char* query = nullptr);

// After that, for a command that also takes images.
void AddImageFlags(CLI::App& command, TaskArguments& arguments);

// A number above 0.
CLI::Option* AddCountFlag(CLI::App& command, const char* name, std::optional<int32_t>& count,
                          const char* help);

void AddScoreFlags(CLI::App& command, v1::Scores& scores);

}  // namespace kiln
