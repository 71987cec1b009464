#include "core/store/version_files.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/errors/quote.h"
#include "core/os/files.h"
#include "core/store/directory.h"
#include "core/store/pin.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(path, folder).in2 == folder.end();
}

// Whether following `entry` stays within `top` and does not loop back to a folder that contains it.
bool LeadsOn(const fs::directory_entry& entry, const fs::path& top) {
  std::error_code error;
  if (!entry.is_symlink(error)) return true;
  const fs::path target = fs::canonical(entry.path(), error);
  return IsWithin(target, fs::canonical(top, error)) &&
         !IsWithin(fs::canonical(entry.path().parent_path(), error), target);
}

}  // namespace

absl::Status CheckRelativePath(std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  if (parts.size() == 1) return CheckPlainName(path);
  if (parts.size() > kMaxVersionDepth + 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(path), " is more than ", kMaxVersionDepth, " folders deep"));
  }
  for (const std::string_view part : parts) {
    ABSL_RETURN_IF_ERROR(About(Quoted(path), CheckPlainName(part)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ListVersionFiles(const fs::path& place,
                                                          const fs::path& folder, bool subfolders) {
  std::error_code error;
  if (fs::is_regular_file(place, error)) return std::vector<std::string>{place.filename()};
  std::vector<std::string> files;
  size_t seen = 0;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code dangling;
    const bool is_folder = entry->is_directory(dangling);
    // A version that lies directly in its model's folder shares that folder with the pin and the
    // other versions.
    const bool models_own = folder == place && entry.depth() == 0 &&
                            (is_folder ? ResemblesVersion(name) : name == kPinName);
    if (IsHiddenName(name) || models_own ||
        (is_folder && !(subfolders && LeadsOn(*entry, folder)))) {
      entry.disable_recursion_pending();
    } else if (++seen > kMaxVersionFiles || entry.depth() > kMaxVersionDepth) {
      return absl::ResourceExhaustedError(absl::StrCat(
          Printable(folder.native()), ": a version may have at most ", kMaxVersionFiles,
          " files and subfolders, at most ", kMaxVersionDepth, " deep"));
    } else if (entry->is_regular_file(dangling)) {
      files.push_back(entry->path().lexically_relative(folder));
    }
  }
  if (error) return FileError(error.value(), folder);
  std::ranges::sort(files);
  return files;
}

absl::Status MakeSubfolders(const fs::path& folder, const std::string& path, Disk& disk) {
  fs::path parent = folder;
  for (const fs::path& part : fs::path(path).parent_path()) {
    std::error_code error;
    if (fs::create_directory(parent / part, error)) {
      ABSL_RETURN_IF_ERROR(SyncFolder(parent, disk));
    }
    if (error) return FileError(error.value(), path);
    parent /= part;
  }
  return absl::OkStatus();
}

absl::Status WriteVersionFile(const fs::path& folder, const std::string& path, ByteSource content,
                              Disk& disk) {
  ABSL_RETURN_IF_ERROR(MakeSubfolders(folder, path, disk));
  return About(Printable(path), WriteAtomically(folder / path, /*force=*/false, content, disk));
}

}  // namespace kiln
