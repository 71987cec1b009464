// The calls of Loader that add a version to a model's folder, or remove one.

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/repository/loader.h"
#include "core/repository/version_policy.h"
#include "core/store/staging.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<int64_t> FreeVersion(const v1::VersionFiles& header, const Scan& scan) {
  if (!header.has_version()) {
    const int64_t highest = scan.versions.empty() ? 0 : scan.versions.begin()->first;
    if (highest < std::numeric_limits<int64_t>::max()) return highest + 1;
    return absl::FailedPreconditionError("no version can follow the highest there is");
  }
  if (header.version() <= 0) return absl::InvalidArgumentError("a version must be positive");
  if (!scan.versions.contains(header.version())) return header.version();
  return absl::AlreadyExistsError(
      absl::StrCat("there is a version ", header.version(), " already"));
}

// Publishes an upload that has loaded, and returns its version.
absl::StatusOr<int64_t> Store(const v1::VersionFiles& header, const fs::path& place,
                              bool has_manifest, const Repository::Versions& before,
                              Staging& staging) {
  for (int64_t taken = 0;;) {
    const Scan scan = Scan::Of(place);
    ABSL_ASSIGN_OR_RETURN(const int64_t version, FreeVersion(header, scan));
    if (!has_manifest) {
      ABSL_RETURN_IF_ERROR(About("the upload", CheckMayLackManifest(version, scan, before)));
    }
    absl::Status status = staging.Publish(version);
    if (status.ok()) return version;
    // Another replica may have taken the number just now.
    if (!absl::IsAlreadyExists(status) || std::exchange(taken, version) == version) return status;
  }
}

// Removes the staging folder's path from an error, since the caller knows only the files' names.
absl::Status WithoutFolder(const fs::path& folder, const absl::Status& status) {
  if (status.ok()) return status;
  const std::string path = Printable(folder.native());
  return {status.code(),
          absl::StrReplaceAll(status.message(), {{path + "/", ""}, {path, "the upload"}})};
}

}  // namespace

absl::StatusOr<ModelHandle> Loader::Install(
    Change& change, const fs::path& folder, Source source,
    absl::FunctionRef<absl::StatusOr<int64_t>(const ModelVersion&)> store) {
  const ModelName& name = change.name();
  ABSL_ASSIGN_OR_RETURN(const fs::path place, Place(name));
  absl::StatusOr<std::unique_ptr<ModelVersion>> read =
      Read(change, {folder, Stamp(folder)}, source);
  ABSL_RETURN_IF_ERROR(WithoutFolder(folder, read.status()));
  ModelVersion& model = **read;
  ABSL_RETURN_IF_ERROR(
      CheckLosesNothing(model, std::numeric_limits<int64_t>::max(), repository_.List(name.text())));
  ABSL_ASSIGN_OR_RETURN(model.version, store(model));
  model.folder = place / absl::StrCat(model.version);
  ModelHandle fresh = change.Adopt(*std::move(read));
  change.OutliveCaller();
  LOG(INFO) << "model " << absl::StrCat(name) << " version " << fresh->version << " is stored";
  if (source == Source::kPublished && IsUnloaded(name)) {
    Repository::Versions versions = repository_.List(name.text());
    versions[fresh->version] = {};
    change.Publish(std::move(versions));
    return fresh;
  }
  Serve(change, Scan::Of(place), fresh);
  return fresh;
}

absl::StatusOr<v1::UploadResponse> Loader::Upload(const v1::VersionFiles& header, NextBytes next,
                                                  Changes::Wanted wanted) {
  ABSL_ASSIGN_OR_RETURN(const ModelName name, ModelName::Parse(header.model()));
  ABSL_ASSIGN_OR_RETURN(const fs::path place, Place(name));
  ABSL_RETURN_IF_ERROR(CheckFiles(header, limits_.record.bytes));
  ABSL_RETURN_IF_ERROR(FreeVersion(header, Scan::Of(place)).status());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Staging> staging, Staging::Create(place, disk_));
  ABSL_RETURN_IF_ERROR(ReceiveFiles(header, next, staging->folder(), disk_));
  const auto store = [&](const ModelVersion& model) {
    return Store(header, place, model.has_manifest, repository_.List(name.text()), *staging);
  };
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(name, std::move(wanted)));
  ABSL_ASSIGN_OR_RETURN(const ModelHandle fresh,
                        Install(*change, staging->folder(), Source::kUploaded, store));
  v1::UploadResponse response;
  response.set_version(fresh->version);
  response.set_serving(repository_.Find(name.text(), fresh->version).ok());
  return response;
}

absl::StatusOr<ModelHandle> Loader::Append(
    const ModelName& name, bool new_example, absl::FunctionRef<absl::Status(const Scan&)> check,
    absl::FunctionRef<absl::Status(const fs::path&, Disk&)> write) {
  ABSL_ASSIGN_OR_RETURN(const fs::path place, Place(name));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Staging> staging, Staging::Create(place, disk_));
  const fs::path folder = staging->folder();
  ABSL_RETURN_IF_ERROR(WithoutFolder(folder, write(folder, disk_)));
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(name, nullptr));
  if (new_example) {
    const auto recompute = [&](const LoadOptions& options, Context& context,
                               const TrialRunner& runner) {
      return RecomputeExample(folder, options, context, runner, disk_);
    };
    ABSL_RETURN_IF_ERROR(
        WithoutFolder(folder, WithinBudget(*change, folder, Source::kPublished, recompute)));
  }
  const auto store = [&](const ModelVersion& /*model*/) -> absl::StatusOr<int64_t> {
    const Scan scan = Scan::Of(place);
    ABSL_RETURN_IF_ERROR(check(scan));
    ABSL_ASSIGN_OR_RETURN(const int64_t version, FreeVersion({}, scan));
    const absl::Status status = staging->Publish(version);
    if (absl::IsAlreadyExists(status)) {
      return absl::AbortedError(absl::StrCat("another writer has taken version ", version));
    }
    ABSL_RETURN_IF_ERROR(WithoutFolder(folder, status));
    return version;
  };
  return Install(*change, folder, Source::kPublished, store);
}

absl::Status Loader::Prune(const ModelName& name, int64_t keep, std::vector<int64_t>& removed) {
  ABSL_ASSIGN_OR_RETURN(const fs::path place, Place(name));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Staging> bin, Staging::Create(place, disk_));
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(name, nullptr));
  const Scan scan = Scan::Of(place);
  ABSL_RETURN_IF_ERROR(scan.pin.status());
  // Another writer with an older scan may be about to claim one of these version numbers. Only the
  // existing folder makes its rename fail, so that folder must stay.
  if (!bin->IsAlone()) return absl::UnavailableError("another version is being written");
  for (const auto& [number, files] : scan.versions | std::views::drop(keep)) {
    // A version whose files lie directly in the model's folder has no folder of its own to remove.
    if (files.path == place || scan.pin->all() ||
        std::ranges::count(scan.pin->versions(), number) > 0 ||
        repository_.Find(name.text(), number).ok()) {
      continue;
    }
    ABSL_RETURN_IF_ERROR(bin->Retire(files.path));
    removed.push_back(number);
    Repository::Versions listed = repository_.List(name.text());
    listed.erase(number);
    change->Publish(std::move(listed));
    LOG(INFO) << "model " << absl::StrCat(name) << " version " << number << " is removed";
  }
  return absl::OkStatus();
}

}  // namespace kiln
