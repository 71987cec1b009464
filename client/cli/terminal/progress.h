// A line on standard error that shows the progress of a long task.

#pragma once

#include <cstdint>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace kiln {

// It shows only on a terminal, and only once the work has taken half a second. Destroying it erases
// the line, so do that before printing anything else, or use PrintAbove(). Thread-safe.
class Progress {
 public:
  // `stage` is a few words, such as "uploading".
  explicit Progress(std::string stage);
  ~Progress();

  // `total` is 0 if it is not known.
  void Show(std::string stage, uint64_t bytes = 0, uint64_t total = 0);

  // Takes the line away while `print` prints whole lines.
  void PrintAbove(absl::FunctionRef<void()> print);

 private:
  void Draw();

  absl::Mutex mutex_;
  std::string stage_ ABSL_GUARDED_BY(mutex_);
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t total_ ABSL_GUARDED_BY(mutex_) = 0;
  // What the terminal shows, if anything.
  std::string line_ ABSL_GUARDED_BY(mutex_);
  absl::Notification finished_;
  std::thread painter_;
};

}  // namespace kiln
