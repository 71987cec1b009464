// The log: one line an entry, on standard error. Thread-safe.

#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/base/log_severity.h"
#include "server/config/settings.h"

namespace kiln {

// Chooses the format, and brings in whatever Kiln and its libraries log through Abseil. Call it
// once, before there is a second thread.
void StartLogging(LogFormat format);

// A string literal, and a value that may be a caller's: it is quoted so that it cannot pass for
// anything else.
using LogField = std::pair<std::string_view, std::variant<std::string_view, double>>;

void Log(absl::LogSeverity severity, std::string_view message,
         std::initializer_list<LogField> fields = {});

}  // namespace kiln
