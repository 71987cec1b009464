// The server's command line.

#pragma once

#include <variant>

#include "server/config/settings.h"

namespace kiln {

// The settings from the flags and from KILN_* variables; or, once it has printed the help or one
// line of error, the exit code.
std::variant<Settings, int> ParseFlags(int argc, const char* const* argv, const Machine& machine);

}  // namespace kiln
