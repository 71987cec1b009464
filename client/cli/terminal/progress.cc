#include "client/cli/terminal/progress.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/terminal/print.h"

namespace kiln {
namespace {

constexpr const char* kErase = "\r\x1b[K";

}  // namespace

Progress::Progress(std::string stage) : stage_(std::move(stage)) {
  if (isatty(STDERR_FILENO) != 0) painter_ = std::thread([this] { Draw(); });
}

Progress::~Progress() {
  finished_.Notify();
  if (painter_.joinable()) painter_.join();
}

void Progress::Show(std::string stage, uint64_t bytes, uint64_t total) {
  absl::MutexLock lock(mutex_);
  stage_ = std::move(stage);
  bytes_ = bytes;
  total_ = total;
}

void Progress::PrintAbove(absl::FunctionRef<void()> print) {
  absl::MutexLock lock(mutex_);
  if (!line_.empty()) std::fputs(kErase, stderr);
  print();
  std::fputs(line_.c_str(), stderr);
}

void Progress::Draw() {
  const absl::Time start = absl::Now();
  if (finished_.WaitForNotificationWithTimeout(absl::Milliseconds(500))) return;
  do {
    absl::MutexLock lock(mutex_);
    std::string line = absl::StrCat(kErase, stage_, ": ");
    if (total_ > 0) {
      absl::StrAppend(&line, FormatBytes(bytes_), " of ", FormatBytes(total_), " (",
                      100 * bytes_ / total_, "%), ");
    } else if (bytes_ > 0) {
      absl::StrAppend(&line, FormatBytes(bytes_), ", ");
    }
    line_ = absl::StrCat(line, absl::ToInt64Seconds(absl::Now() - start), " s");
    std::fputs(line_.c_str(), stderr);
  } while (!finished_.WaitForNotificationWithTimeout(absl::Milliseconds(200)));
  std::fputs(kErase, stderr);
}

}  // namespace kiln
