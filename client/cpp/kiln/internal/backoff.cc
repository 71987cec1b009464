#include "kiln/internal/backoff.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace kiln::client_internal {
namespace {

constexpr std::string_view kRetryDelayPayload = "kiln/retry_after_ms";
constexpr absl::Duration kRetryWindow = absl::Seconds(2);
// Keeps a server's delay of 0 from making a busy loop.
constexpr absl::Duration kShortestPause = absl::Milliseconds(10);

}  // namespace

absl::Status WithRetryDelay(absl::Status status, int64_t milliseconds) {
  if (absl::IsResourceExhausted(status) && milliseconds >= 0) {
    status.SetPayload(kRetryDelayPayload, absl::Cord(absl::StrCat(milliseconds)));
  }
  return status;
}

std::optional<absl::Duration> RetryDelayOf(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kRetryDelayPayload);
  int64_t milliseconds = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &milliseconds)) return std::nullopt;
  return absl::Milliseconds(milliseconds);
}

bool RetryBudget::Take() {
  absl::MutexLock lock(mutex_);
  if (tenths_ < 10) return false;
  tenths_ -= 10;
  return true;
}

void RetryBudget::Refund(int retries) {
  absl::MutexLock lock(mutex_);
  tenths_ = std::min(tenths_ + 10 * retries + 1, kMaxTenths);
}

std::optional<absl::Duration> Backoff::PauseAfter(const absl::Status& status, absl::Time now) {
  // If the deadline ends the retrying, the cause is still the overload, so the refusal stands.
  if (absl::IsDeadlineExceeded(status) && retries_ > 0 && limit_ == deadline_) return std::nullopt;
  outcome_ = status;
  if (budget_ == nullptr) return std::nullopt;
  if (status.ok()) budget_->Refund(retries_);
  const std::optional<absl::Duration> delay = RetryDelayOf(status);
  if (!delay) return std::nullopt;

  if (retries_ == 0) limit_ = std::min(now + kRetryWindow, deadline_);
  const absl::Duration least = std::max(*delay, kShortestPause);
  const absl::Duration spare = limit_ - now - least;
  if (spare <= absl::ZeroDuration() || !budget_->Take()) return std::nullopt;
  const absl::Duration jitter = std::min(least * std::exp2(retries_++), spare);
  std::random_device random;
  return least + jitter * std::uniform_real_distribution<double>()(random);
}

}  // namespace kiln::client_internal
