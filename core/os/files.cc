#include "core/os/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"

namespace kiln {

namespace fs = std::filesystem;

absl::Status FileError(int error, const fs::path& path) {
  return absl::ErrnoToStatus(error, Printable(path.native()));
}

bool IsThere(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

bool IsHiddenName(std::string_view name) { return name.starts_with('.') || name == "lost+found"; }

absl::StatusOr<FolderListing> ListFolder(const fs::path& folder) {
  FolderListing listing;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (IsHiddenName(entry->path().filename().native())) continue;
    std::error_code dangling;
    (entry->is_directory(dangling) ? listing.folders : listing.files).push_back(entry->path());
  }
  if (error) return FileError(error.value(), folder);
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.folders);
  return listing;
}

absl::Status ReadPieces(const fs::path& path, ByteSink take) {
  // This also refuses a pipe, which opening would wait for.
  std::error_code error;
  const size_t size = fs::file_size(path, error);
  if (error) return FileError(error.value(), path);
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return FileError(errno, path);
  const absl::Cleanup closer = [file] { std::fclose(file); };
  std::vector<char> piece(std::clamp<size_t>(size, 1, 1 << 20));
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file)) {
    ABSL_RETURN_IF_ERROR(take({piece.data(), count}));
  }
  return std::ferror(file) == 0 ? absl::OkStatus() : FileError(errno, path);
}

absl::StatusOr<std::string> ReadText(const fs::path& path, size_t max_bytes) {
  std::string text;
  ABSL_RETURN_IF_ERROR(ReadPieces(path, [&](std::string_view piece) {
    text += piece;
    if (text.size() <= max_bytes) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat(Printable(path.native()), ": it may have at most ", max_bytes, " bytes"));
  }));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError(Printable(path.native()) +
                                      ": it is UTF-16; save it as UTF-8");
  }
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

absl::Status SyncFolder(const fs::path& folder, Disk& disk) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError(errno, folder);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  return disk.Sync(descriptor) == 0 ? absl::OkStatus() : FileError(errno, folder);
}

absl::StatusOr<Digest> Digest::Of(const fs::path& path) {
  Digest digest;
  ABSL_RETURN_IF_ERROR(ReadPieces(path, [&](std::string_view piece) {
    digest.Add(piece);
    return absl::OkStatus();
  }));
  return digest;
}

void Digest::Add(std::string_view piece) {
  size += piece.size();
  crc = static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc}, piece));
}

}  // namespace kiln
