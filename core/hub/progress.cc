#include "core/hub/progress.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace kiln::hub {
namespace {

constexpr absl::Duration kBetweenLines = absl::Seconds(5);
constexpr absl::Duration kBetweenBars = absl::Milliseconds(100);
constexpr int kBarWidth = 20;

std::atomic<bool> bar_is_taken = false;

}  // namespace

absl::Status Pause(absl::Duration time, const Observer& observer) {
  for (const absl::Time end = absl::Now() + time; absl::Now() < end;) {
    ABSL_RETURN_IF_ERROR(observer.proceed());
    absl::SleepFor(std::min(end - absl::Now(), absl::Milliseconds(20)));
  }
  return observer.proceed();
}

std::string DescribeSize(uint64_t bytes) {
  const bool small = bytes < 1'000'000;
  return absl::StrFormat("%.0f %s", bytes / (small ? 1e3 : 1e6), small ? "kB" : "MB");
}

Meter::Meter(const Observer& observer, uint64_t total)
    : observer_(observer),
      total_(total),
      has_bar_(observer.bar && isatty(STDERR_FILENO) != 0 && !bar_is_taken.exchange(true)),
      next_(absl::Now() + (has_bar_ ? absl::ZeroDuration() : kBetweenLines)) {}

Meter::~Meter() {
  if (!has_bar_) return;
  std::fputs("\x1b[K", stderr);
  bar_is_taken = false;
}

void Meter::Show(uint64_t done) {
  const absl::Time now = absl::Now();
  if (now < next_) return;
  next_ = now + (has_bar_ ? kBetweenBars : kBetweenLines);
  const int percent = done >= total_ ? 100 : static_cast<int>(100.0 * done / total_);
  const std::string amount = absl::StrCat(percent, "% of ", DescribeSize(total_));
  if (!has_bar_) return observer_.inform("downloaded " + amount);
  // The cursor goes back to the start, so that a line of the log is written over the bar.
  absl::FPrintF(stderr, "[%-*s] %s\x1b[K\r", kBarWidth, std::string(percent * kBarWidth / 100, '#'),
                amount);
}

}  // namespace kiln::hub
