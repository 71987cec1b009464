// What a download tells whoever waits for it, and how they stop it.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace kiln::hub {

// Its functions may be called from any thread, though from one at a time.
struct Observer {
  // Fails once the download should stop. It is asked many times a second.
  std::function<absl::Status()> proceed = absl::OkStatus;
  // Each takes a line for the log.
  std::function<void(std::string_view)> inform = [](std::string_view) {};
  std::function<void(std::string_view)> warn = [](std::string_view) {};
  // Whether a bar may be drawn on standard error, if that is a terminal.
  bool bar = false;
};

// Sleeps, unless `observer` stops the download.
absl::Status Pause(absl::Duration time, const Observer& observer);

// "91 MB".
std::string DescribeSize(uint64_t bytes);

// Shows how far a download is, with a bar or else with a line every few seconds. Of several at one
// time, only the first has the bar. Not thread-safe.
class Meter {
 public:
  // `observer` must outlive it.
  Meter(const Observer& observer, uint64_t total);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  void Show(uint64_t done);

 private:
  const Observer& observer_;
  const uint64_t total_;
  const bool has_bar_;
  absl::Time next_;
};

}  // namespace kiln::hub
