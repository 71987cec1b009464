#include "core/store/directory.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <system_error>

#include "absl/hash/hash.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/os/files.h"
#include "core/record/read.h"
#include "core/record/shards.h"
#include "core/store/pin.h"
#include "core/store/subfolders.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kVersionRule =
    "a version's folder is named by a positive integer with no leading zero, such as 2";

// Leaves out the model's pin, which is not one of a version's files.
absl::StatusOr<FolderListing> List(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(FolderListing listing, ListFolder(folder));
  std::erase(listing.files, folder / kPinName);
  return listing;
}

// A truncated file or a Git LFS pointer can be recognized as a record only by its name. Reading it
// then reports what is wrong.
bool IsNamedAsRecord(const fs::path& file) {
  constexpr std::array<std::string_view, 10> kExtensions = {
      ".mpk", ".bpk", ".bin", ".json", ".gz", ".safetensors", ".pt", ".pth", ".pb", ".onnx"};
  return std::ranges::count(kExtensions, absl::AsciiStrToLower(file.extension().native())) > 0;
}

std::vector<fs::path> Records(const FolderListing& listing) {
  std::vector<fs::path> files = listing.files;
  std::erase_if(files, [](const fs::path& file) { return file.filename() == "config.json"; });
  if (std::vector<fs::path> records = RecordsAmong(files); !records.empty()) return records;
  std::erase_if(files, std::not_fn(IsNamedAsRecord));
  return files;
}

// Whether a folder is itself a version. If it has subfolders, a file must have a record's content,
// and not only a record's name. sentence-transformers may keep all the weights in subfolders.
bool IsVersion(const fs::path& folder, const FolderListing& listing) {
  if (HasManifest(folder) || !SubfoldersInUse(folder).empty()) return true;
  const std::vector<fs::path> records = Records(listing);
  if (records.empty()) return false;
  return listing.folders.empty() || LooksLikeRecord(records.front()) ||
         FilesOfRecord(records.front()).size() > 1;
}

std::optional<int64_t> VersionOf(const fs::path& folder) {
  return ParseVersion(folder.filename().native());
}

// Whether `folders` are one model's versions and not a repository's models. Beside versions may lie
// one that is being copied, such as "2.tmp", and folders that hold no model.
bool AreVersions(const std::vector<fs::path>& folders) {
  const auto numbered = [](const fs::path& folder) { return VersionOf(folder).has_value(); };
  const auto named_model = [](const fs::path& folder) {
    return !ParseVersion(folder.stem().native()) &&
           !FindVersions(folder).value_or(VersionPaths()).empty();
  };
  return std::ranges::any_of(folders, numbered) && std::ranges::none_of(folders, named_model);
}

size_t StampFile(const fs::path& file) {
  struct stat info = {};
  stat(file.c_str(), &info);  // A file that is missing hashes as zeros.
  return absl::HashOf(file.filename().native(), info.st_ino, info.st_size, info.st_ctim.tv_sec,
                      info.st_ctim.tv_nsec);
}

size_t StampFiles(const std::vector<fs::path>& files) {
  size_t stamp = 0;
  for (const fs::path& file : files) stamp = absl::HashOf(stamp, StampFile(file));
  return stamp;
}

}  // namespace

absl::StatusOr<ModelDirectory> ModelDirectory::Open(const fs::path& path,
                                                    const std::optional<ModelName>& lone_name) {
  if (path.empty()) return ModelDirectory();
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) return FileError(error.value(), path);
  ModelDirectory directory;
  directory.path_ = path;
  fs::path name;
  if (is_folder) {
    ABSL_ASSIGN_OR_RETURN(const FolderListing listing, List(path));
    if (!AreVersions(listing.folders) && !IsVersion(path, listing)) {
      const auto is_version = [](const fs::path& folder) { return VersionOf(folder).has_value(); };
      LOG_IF(WARNING, std::ranges::any_of(listing.folders, is_version))
          << Printable(path.native()) << " is taken for a repository of models, not for one "
          << "model's versions, since it also has a model in a folder with another name; "
          << kVersionRule;
      return directory;
    }
    // The model is named after the path that the user gave, without resolving links.
    name = (fs::absolute(path) / "").lexically_normal().parent_path().filename();
  } else if (path.filename() == kManifestName) {
    return Open(fs::absolute(path).parent_path(), lone_name);
  } else {
    name = (path.extension() == ".gz" ? path.stem() : path).stem();
  }
  ABSL_ASSIGN_OR_RETURN(directory.only_, lone_name ? *lone_name : ModelName::Parse(name.native()));
  return directory;
}

absl::StatusOr<std::vector<ModelName>> ModelDirectory::Names() const {
  if (only_) return std::vector{*only_};
  if (path_.empty()) return std::vector<ModelName>();
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, List(path_));
  std::vector<ModelName> names;
  for (const fs::path& folder : listing.folders) {
    if (const auto name = ModelName::Parse(folder.filename().native()); name.ok()) {
      names.push_back(*name);
    } else {
      LOG_EVERY_N_SEC(WARNING, 600) << "passing over a folder: " << name.status().message();
    }
  }
  return names;
}

absl::StatusOr<fs::path> ModelDirectory::Place(const ModelName& name) const {
  if (path_.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the server was started without --models, so it has no place for model ", name));
  }
  if (!only_) return path_ / name.text();
  if (name == *only_) return path_;
  return absl::NotFoundError(absl::StrCat("--models is the one model ", *only_,
                                          " and not a repository, so it has no place for ", name));
}

std::optional<int64_t> ParseVersion(std::string_view text) {
  int64_t version = 0;
  const bool valid = absl::SimpleAtoi(text, &version) && version > 0;
  return valid && absl::StrCat(version) == text ? std::optional(version) : std::nullopt;
}

absl::StatusOr<VersionPaths> FindVersions(const fs::path& place) {
  if (std::error_code unreadable; fs::is_regular_file(place, unreadable)) {
    return VersionPaths{{1, place}};
  }
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, List(place));
  VersionPaths versions;
  for (const fs::path& folder : listing.folders) {
    if (const std::optional<int64_t> version = VersionOf(folder)) versions[*version] = folder;
  }
  if (!versions.contains(1) && IsVersion(place, listing)) versions[1] = place;
  return versions;
}

bool ResemblesVersion(const fs::path& name) {
  const std::string stem = name.stem();
  return stem.find_first_not_of("vV0123456789.") == std::string::npos &&
         std::ranges::any_of(stem, absl::ascii_isdigit);
}

std::string DescribeMisnamedVersions(const fs::path& place) {
  const FolderListing listing = List(place).value_or(FolderListing());
  // A version that lies directly in the folder may have subfolders of its own.
  const bool loose = IsVersion(place, listing);
  std::vector<std::string> names;
  for (const fs::path& folder : listing.folders) {
    const std::string name = folder.filename();
    if (!VersionOf(folder) && (ResemblesVersion(name) || !loose)) names.push_back(name);
  }
  if (names.empty()) return "";
  return absl::StrCat(names.size() == 1 ? "the folder " : "the folders ",
                      ListNames({names.begin(), names.end()}), names.size() == 1 ? " is" : " are",
                      " passed over: ", kVersionRule);
}

bool HasManifest(const fs::path& version) { return IsThere(version / kManifestName); }

absl::StatusOr<fs::path> FindRecord(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const FolderListing listing, List(folder));
  const std::vector<fs::path> records = Records(listing);
  if (records.size() == 1) return records.front();
  std::vector<std::string> names;
  for (const fs::path& file : records.empty() ? listing.files : records) {
    names.push_back(file.filename());
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(folder.native()), " has no ", kManifestName, ", and ",
                   records.empty() ? "no record among its files: " : "more than one record: ",
                   ListNames({names.begin(), names.end()})));
}

size_t Stamp(const fs::path& version) {
  const absl::StatusOr<FolderListing> listing = List(version);
  if (!listing.ok()) return StampFiles(FilesOfRecord(version));
  size_t stamp = StampFiles(listing->files);
  for (const fs::path& folder : SubfoldersInUse(version)) {
    stamp = absl::HashOf(stamp, StampFiles(ListFolder(folder).value_or(FolderListing()).files));
  }
  return stamp;
}

}  // namespace kiln
