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

// Chooses the format, and redirects Abseil's logging, by Kiln and its libraries, to this log. Call
// it once, before there is a second thread.
void StartLogging(LogFormat format);

// A name, which is a string literal, and a value. The value may come from a caller, so it is quoted
// and cannot forge a field or a line.
using LogField = std::pair<std::string_view, std::variant<std::string_view, double>>;

void Log(absl::LogSeverity severity, std::string_view message,
         std::initializer_list<LogField> fields = {});

}  // namespace kiln
