// The server's command line.

#pragma once

#include <variant>

#include "server/config/settings.h"

namespace kiln {

// Returns the settings from the flags and the KILN_* variables. If it prints the help or an error
// instead, it returns the exit code.
std::variant<Settings, int> ParseFlags(int argc, const char* const* argv, const Machine& machine);

}  // namespace kiln
