// Where models lie on disk. Thread-safe. Names that begin with a dot are passed over, which hides
// both uploads in progress and the workings of Kubernetes' volumes.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/store/name.h"

namespace kiln {

inline constexpr std::string_view kManifestName = "model.pbtxt";

// A repository (NAME/VERSION/...), one model's folder, or one record. Open() decides which, once.
class ModelDirectory {
 public:
  // A lone model is named `lone_name`, or else after `path`. An empty `path` has no models, and no
  // place for any.
  static absl::StatusOr<ModelDirectory> Open(const std::filesystem::path& path,
                                             const std::optional<ModelName>& lone_name = {});

  const std::filesystem::path& path() const { return path_; }
  bool is_lone_model() const { return only_.has_value(); }

  // The models that are there now.
  absl::StatusOr<std::vector<ModelName>> Names() const;

  // The folder or record of a model, which in a repository need not exist.
  absl::StatusOr<std::filesystem::path> Place(const ModelName& name) const;

 private:
  std::filesystem::path path_;
  // Unless it is a repository.
  std::optional<ModelName> only_;
};

// A positive integer with no sign or leading zero, if `text` is one.
std::optional<int64_t> ParseVersion(std::string_view text);

// Each version's folder, or a lone record's file; the newest first.
using VersionPaths = std::map<int64_t, std::filesystem::path, std::greater<>>;

// The versions in `place`, which is a model's folder or lone record. A manifest or record outside
// any version's folder is version 1, unless there is a folder named "1".
absl::StatusOr<VersionPaths> FindVersions(const std::filesystem::path& place);

// Whether a folder's name is a version's or a near miss, such as "002", "v3" or "2.tmp".
bool ResemblesVersion(const std::filesystem::path& name);

// Names the subfolders of `place` that may have been meant as versions, and gives the rule that
// they break. Empty if there are none.
std::string DescribeMisnamedVersions(const std::filesystem::path& place);

bool HasManifest(const std::filesystem::path& version);

// The one record in a folder that has no manifest.
absl::StatusOr<std::filesystem::path> FindRecord(const std::filesystem::path& folder);

// A number that changes when any file of a version is written, replaced, added or removed, but not
// when its folder is moved. Of its subfolders, only those that loading reads count.
size_t Stamp(const std::filesystem::path& version);

}  // namespace kiln
