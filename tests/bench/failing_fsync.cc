// Preloaded into a server, for train_trials.py. While the file $FSYNC_COUNTDOWN exists, each
// fsync() takes a byte off it, and the one that finds it empty removes it and fails.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

extern "C" int fsync(int descriptor) {  // NOLINT(readability-inconsistent-*): libc's is reserved.
  const char* countdown = std::getenv("FSYNC_COUNTDOWN");
  struct stat file{};
  if (countdown != nullptr && stat(countdown, &file) == 0 &&
      (file.st_size == 0 || truncate(countdown, file.st_size - 1) != 0)) {
    unlink(countdown);
    errno = EIO;
    return -1;
  }
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}
