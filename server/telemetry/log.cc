#include "server/telemetry/log.h"

#include <cstdio>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors/quote.h"
#include "nlohmann/json.hpp"

namespace kiln {
namespace {

LogFormat log_format = LogFormat::kText;

// In ASCII, since some readers of logs take Unicode's separators for the end of a line.
std::string Json(std::string_view text) {
  constexpr size_t kMaxBytes = 2000;
  return nlohmann::json(text.substr(0, kMaxBytes))
      .dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

std::string Json(double number) { return absl::StrCat(number); }

struct Sink final : absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    Log(entry.log_severity(), entry.text_message());
  }
};

}  // namespace

void StartLogging(LogFormat format) {
  log_format = format;
  static absl::NoDestructor<Sink> sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink.get());
}

void Log(absl::LogSeverity severity, std::string_view message,
         std::initializer_list<LogField> fields) {
  const bool json = log_format == LogFormat::kJson;
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const char* level = absl::LogSeverityName(severity);
  std::string line = json ? absl::StrCat(R"({"time":")", time, R"(","level":")", level,
                                         R"(","message":)", Json(message))
                          : absl::StrCat(time, " ", level, " ", Printable(message));
  for (const auto& [name, value] : fields) {
    if (value == LogField::second_type("")) continue;
    absl::StrAppend(&line, json ? ",\"" : " ", name, json ? "\":" : "=",
                    std::visit([](auto either) { return Json(either); }, value));
  }
  line += json ? "}\n" : "\n";
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace kiln
