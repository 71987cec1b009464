// The flags that several commands have.

#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/record/record.h"

namespace kiln {

void AddModelName(CLI::App& command, std::string& model);
CLI::Option* AddVersionFlag(CLI::App& command, std::optional<int64_t>& version);
void AddJsonFlag(CLI::App& command, bool& json);

// The NAME=VALUE arguments of a request, and --outputs.
void AddTensorFlags(CLI::App& command, std::vector<std::string>& inputs,
                    std::vector<std::string>& outputs);

// The files of a command that writes one record from another.
struct FileArguments {
  std::string in;
  std::string out;
  bool force = false;
};

void AddFileFlags(CLI::App& command, FileArguments& files);

// The limits on a record. They have the names of the server's flags, which a refusal gives.
void AddLimitFlags(CLI::App& command, RecordLimits& limits);

}  // namespace kiln
