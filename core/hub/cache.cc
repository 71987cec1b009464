#include "core/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostCachedListingBytes = 64 << 20;

// A descriptor, or -1 with errno set. Another user's file may be locked without leave to write it.
int OpenLock(const fs::path& file) {
  const int lock = open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
  if (lock >= 0 || errno != EACCES || !IsThere(file)) return lock;
  return open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
}

// A lock only saves a second download, so a file system without locks counts as granting it.
bool TakeLock(int lock) { return flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

bool Matches(const fs::path& path, const ListedFile& file, Cache::Check check) {
  std::error_code missing;
  return fs::file_size(path, missing) == file.size &&
         (check == Cache::Check::kSize || HasContent(path, file));
}

}  // namespace

Cache::Cache(const fs::path& root, const Id& id)
    : root_(root),
      revision_(id.revision),
      model_(root / ("models--" + absl::StrReplaceAll(id.model, {{"/", "--"}}))),
      locks_(root / ".locks" / model_.filename()) {}

fs::path Cache::Folder(const std::string& commit) const { return model_ / "snapshots" / commit; }

std::optional<std::string> Cache::ReadRef() const {
  if (IsCommit(revision_)) return revision_;
  std::string commit = ReadText(model_ / "refs" / revision_, 1024).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status Cache::WriteRef(const std::string& commit) const {
  return ReadRef() == commit ? absl::OkStatus() : Write(model_ / "refs" / revision_, commit);
}

std::optional<Listing> Cache::ReadListing(const std::string& commit) const {
  absl::StatusOr<Listing> listing = ParseCachedListing(
      ReadText(model_ / "trees" / (commit + ".json"), kMostCachedListingBytes).value_or(""));
  return listing.ok() ? std::optional(*std::move(listing)) : std::nullopt;
}

absl::Status Cache::WriteListing(const std::string& commit, const Listing& listing) const {
  return Write(model_ / "trees" / (commit + ".json"), FormatCachedListing(listing));
}

bool Cache::Holds(const std::string& commit, const std::string& path, const ListedFile& file,
                  Check check) const {
  return Matches(Folder(commit) / path, file, check);
}

bool Cache::IsMarkedAbsent(const std::string& commit, const std::string& path) const {
  return IsThere(model_ / ".no_exist" / commit / path);
}

absl::Status Cache::CannotWrite(const absl::Status& cause) const {
  if (cause.ok()) return cause;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write to the cache ", Printable(root_.native()), " (", cause.message(),
                   "); HF_HOME or HF_HUB_CACHE names another"));
}

absl::Status Cache::MakeFolder(const fs::path& folder) const {
  std::error_code error;
  fs::create_directories(folder, error);
  return error ? CannotWrite(FileError(error.value(), folder)) : absl::OkStatus();
}

absl::Status Cache::Write(const fs::path& file, std::string_view text) const {
  ABSL_RETURN_IF_ERROR(MakeFolder(file.parent_path()));
  const auto content = [&](ByteSink sink) { return sink(text); };
  return CannotWrite(
      About(Printable(file.native()), WriteAtomically(file, /*force=*/true, content)));
}

absl::Status Cache::Download(const ListedFile& file,
                             absl::FunctionRef<absl::Status(PartialBlob&)> download) const {
  const absl::StatusOr<std::unique_ptr<PartialBlob>> opened =
      PartialBlob::Open(model_ / "blobs", file);
  ABSL_RETURN_IF_ERROR(CannotWrite(opened.status()));
  PartialBlob& blob = **opened;
  // Some file systems report no sizes at all.
  std::error_code unknown;
  const fs::space_info space = fs::space(model_, unknown);
  if (space.capacity > 0 && space.available < blob.missing()) {
    return CannotWrite(
        absl::ResourceExhaustedError(absl::StrCat(DescribeSize(blob.missing()), " are needed, and ",
                                                  DescribeSize(space.available), " are free")));
  }
  const auto finish = [&]() -> absl::Status {
    if (blob.missing() > 0) {
      ABSL_RETURN_IF_ERROR(download(blob));
    }
    return blob.Finish();
  };
  const bool resumed = blob.size() > 0;
  absl::Status status = finish();
  // The fault may have been in the bytes that an earlier run left.
  return resumed && absl::IsDataLoss(status) && blob.size() == 0 ? finish() : status;
}

absl::Status Cache::Link(const fs::path& link, const fs::path& blob) const {
  std::error_code error;
  if (fs::equivalent(link, blob, error)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(MakeFolder(link.parent_path()));
  fs::remove(link, error);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  return error ? CannotWrite(FileError(error.value(), link)) : absl::OkStatus();
}

absl::Status Cache::Add(const std::string& commit, const std::string& path, const ListedFile& file,
                        Check check, const Observer& observer,
                        absl::FunctionRef<absl::Status(PartialBlob&)> download) const {
  const fs::path blob = model_ / "blobs" / file.etag();
  ABSL_RETURN_IF_ERROR(MakeFolder(blob.parent_path()));
  ABSL_RETURN_IF_ERROR(MakeFolder(locks_));
  const int lock = OpenLock(locks_ / (file.etag() + ".lock"));
  if (lock < 0) return CannotWrite(FileError(errno, locks_));
  const absl::Cleanup unlock = [lock] { close(lock); };
  for (int waits = 0; !TakeLock(lock); ++waits) {
    if (waits == 10) observer.inform("waiting for another download of " + Printable(path));
    ABSL_RETURN_IF_ERROR(Pause(absl::Milliseconds(50), observer));
  }
  if (!Matches(blob, file, check)) {
    ABSL_RETURN_IF_ERROR(Download(file, download));
  }
  return Link(Folder(commit) / path, blob);
}

void Cache::RemovePartialBlobs() const {
  for (const fs::path& file : ListFolder(model_ / "blobs").value_or(FolderListing()).files) {
    const std::optional<std::string> etag = EtagOfPartialBlob(file);
    const int lock = etag ? OpenLock(locks_ / (*etag + ".lock")) : -1;
    if (lock < 0) continue;
    if (TakeLock(lock)) unlink(file.c_str());
    close(lock);
  }
}

}  // namespace kiln::hub
