#include "core/store/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".upload-";

// Returns the lock's descriptor, or -1 with errno set. It locks a file, since NFS does not lock
// folders.
int TryLock(const fs::path& top) {
  const int lock = open((top / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) == 0) return lock;
  close(lock);
  return -1;
}

void Remove(const fs::path& top, int lock) {
  if (lock >= 0) close(lock);  // First, as NFS keeps an open file in its folder.
  std::error_code ignored;
  fs::remove_all(top, ignored);
}

}  // namespace

Staging::Staging(fs::path place, fs::path top, Disk& disk)
    : place_(std::move(place)), top_(std::move(top)), disk_(disk) {}

absl::StatusOr<std::unique_ptr<Staging>> Staging::Create(const fs::path& place, Disk& disk) {
  // A rename stays on one file system, and a model's folder may be a volume of its own.
  std::error_code error;
  const fs::path parent = fs::exists(place, error) ? place : place.parent_path();
  std::string top = parent / absl::StrCat(kPrefix, "XXXXXX");
  if (mkdtemp(top.data()) == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot write to ", FileError(errno, parent).message()));
  }
  auto staging = absl::WrapUnique(new Staging(place, top, disk));
  staging->lock_ = TryLock(top);
  if (staging->lock_ < 0) return FileError(errno, top);
  if (!fs::create_directories(staging->folder(), error)) return FileError(error.value(), top);
  return staging;
}

Staging::~Staging() { Remove(top_, lock_); }

fs::path Staging::folder() const { return top_ / "version"; }

absl::Status Staging::Publish(int64_t version) {
  // A rename fails if a folder that holds anything is in the way.
  const auto move = [&](const fs::path& from, const fs::path& to) {
    if (disk_.Rename(from, to, /*replace=*/true) != 0) {
      return FileError(errno == ENOTEMPTY ? EEXIST : errno, to);
    }
    absl::Status synced = SyncFolder(to.parent_path(), disk_);
    // An upload that is reported to have failed must not serve after the next poll.
    if (!synced.ok()) disk_.Rename(to, from, /*replace=*/true);
    return synced;
  };
  ABSL_RETURN_IF_ERROR(SyncFolder(folder(), disk_));
  const std::string number = absl::StrCat(version);
  std::error_code error;
  if (fs::exists(place_, error)) return move(folder(), place_ / number);

  // A new model's folder appears with its version already in it, since an empty folder would be a
  // model that fails to load.
  const fs::path model = top_ / "model";
  fs::create_directory(model, error);
  ABSL_RETURN_IF_ERROR(move(folder(), model / number));
  absl::Status status = move(model, place_);
  if (!absl::IsAlreadyExists(status)) return status;
  ABSL_RETURN_IF_ERROR(move(model / number, folder()));
  return move(folder(), place_ / number);
}

absl::Status Staging::Retire(const fs::path& version) {
  if (disk_.Rename(version, folder() / version.filename(), /*replace=*/true) != 0) {
    return FileError(errno, version);
  }
  return SyncFolder(place_, disk_);
}

bool Staging::IsAlone() const {
  RemoveAbandoned(place_);
  std::error_code error;
  for (fs::directory_iterator entry(place_, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name.native().starts_with(kPrefix) && name != top_.filename()) return false;
  }
  return !error;
}

void Staging::RemoveAbandoned(const fs::path& parent) {
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    if (const int lock = TryLock(entry->path()); lock >= 0) Remove(entry->path(), lock);
  }
}

}  // namespace kiln
