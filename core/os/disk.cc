#include "core/os/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/os/files.h"

namespace kiln {
namespace {

absl::Status AlreadyExists() {
  return absl::AlreadyExistsError("it already exists; pass --force to replace it");
}

absl::Status WriteAll(Disk& disk, int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(disk.Write(descriptor, bytes));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot write it");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace

Disk& Disk::Real() {
  static Disk disk;
  return disk;
}

ssize_t Disk::Write(int descriptor, std::string_view bytes) {
  return write(descriptor, bytes.data(), bytes.size());
}

int Disk::Sync(int descriptor) { return fsync(descriptor); }

int Disk::Rename(const std::filesystem::path& from, const std::filesystem::path& to, bool replace) {
  if (replace) return rename(from.c_str(), to.c_str());
  constexpr unsigned kNoReplace = 1;
  if (syscall(SYS_renameat2, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), kNoReplace) == 0) {
    return 0;
  }
  // NFS refuses that flag, but has hard links.
  return errno == EINVAL && link(from.c_str(), to.c_str()) == 0 ? unlink(from.c_str()) : -1;
}

absl::Status WriteAtomically(const std::filesystem::path& file, bool force, ByteSource content,
                             Disk& disk) {
  struct stat old{};
  const bool exists = stat(file.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return absl::InvalidArgumentError("it is a folder, a pipe or a device, not a file");
  }
  if (exists && !force) return AlreadyExists();

  const std::filesystem::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::random_device random;
  const std::filesystem::path draft = folder / absl::StrCat(".kiln-", random(), random(), ".part");
  // Replacing a file must not loosen its permissions.
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              exists ? old.st_mode & 0666 : 0666);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot create a file in its folder");
  const absl::Cleanup close_draft = [&] { close(descriptor); };
  absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };

  ABSL_RETURN_IF_ERROR(
      content([&](std::string_view bytes) { return WriteAll(disk, descriptor, bytes); }));
  if (disk.Sync(descriptor) != 0) return absl::ErrnoToStatus(errno, "cannot write it");
  if (disk.Rename(draft, file, force) != 0) {
    return errno == EEXIST ? AlreadyExists() : absl::ErrnoToStatus(errno, "cannot put it in place");
  }
  std::move(remove_draft).Cancel();
  // This makes the rename outlast a power cut. The file is whole either way, so a failure is no
  // error.
  SyncFolder(folder, Disk::Real()).IgnoreError();
  return absl::OkStatus();
}

}  // namespace kiln
