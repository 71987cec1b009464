#include "core/repository/version_policy.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/importer/importer.h"
#include "core/store/directory.h"

namespace kiln {

absl::Status CheckMayLackManifest(int64_t version, const Scan& scan,
                                  const Repository::Versions& before) {
  const auto refuse = [](int64_t other) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it has no ", kManifestName, ", so it may not replace version ", other, ", which has one"));
  };
  // Versions on disk count as well as those that serve, so that a restarted server decides the
  // same.
  for (const auto& [other, files] : scan.versions) {
    if (other < version && files.has_manifest) return refuse(other);
  }
  const bool all = scan.pin.ok() && scan.pin->all();
  for (const auto& [other, entry] : before) {
    const bool stays_ahead = other > version && scan.pin.ok() &&
                             (all || std::ranges::count(scan.pin->versions(), other) > 0);
    if (entry.model == nullptr || !entry.model->has_manifest || stays_ahead) continue;
    // Rolling back from a manifest such as training publishes exposes no more weights. It loses no
    // graph if there is none, or if the older version is imported.
    const bool loses_nothing =
        entry.model->graph == nullptr || (entry.model->record && scan.versions.contains(version) &&
                                          IsHuggingFaceFolder(scan.versions.at(version).path));
    if (other <= version || !loses_nothing) return refuse(other);
  }
  return absl::OkStatus();
}

absl::Status CheckLosesNothing(const Model& model, int64_t version,
                               const Repository::Versions& before) {
  if (model.import_error.ok() && model.image_error.ok()) return absl::OkStatus();
  for (const auto& [other, entry] : before) {
    if (entry.model == nullptr || other > version) continue;
    const bool loses_graph = entry.model->graph != nullptr && model.graph == nullptr;
    const bool loses_text = entry.model->tokenizer != nullptr && !model.import_error.ok();
    const bool loses_images = entry.model->image && !model.image_error.ok();
    if (!loses_graph && !loses_text && !loses_images) continue;
    const std::string_view why =
        (loses_graph || loses_text ? model.import_error : model.image_error).message();
    // The code has a poll try again once there is more memory.
    return {absl::StrContains(why, "--max-model-bytes") ? absl::StatusCode::kResourceExhausted
                                                        : absl::StatusCode::kFailedPrecondition,
            absl::StrCat("it may not replace version ", other, ", since it would ",
                         loses_graph  ? "have no graph: "
                         : loses_text ? "take no text: "
                                      : "take no images: ",
                         why)};
  }
  return absl::OkStatus();
}

Repository::Versions Choose(const Scan& scan, const Repository::Versions& before,
                            absl::FunctionRef<absl::StatusOr<ModelHandle>(int64_t)> load) {
  Repository::Versions serving;
  // Under the pin `all`, deleting a version is how to stop serving it.
  const bool all = scan.error.ok() && scan.pin.ok() && scan.pin->all();
  for (const auto& [number, entry] : before) {
    if (entry.model == nullptr || (all && !scan.versions.contains(number))) continue;
    serving[number].model = entry.model;
  }
  absl::Status unusable = scan.error;
  unusable.Update(scan.pin.status());
  if (scan.versions.empty()) {
    unusable.Update(absl::FailedPreconditionError(
        absl::StrCat("its folder has no ", kManifestName, ", no record and no version's folder",
                     scan.misnamed.empty() ? "" : "; ", scan.misnamed)));
  }
  if (!unusable.ok()) {
    serving[0].error = unusable;
    return serving;
  }

  const auto obtain = [&](int64_t number) -> absl::StatusOr<ModelHandle> {
    const auto files = scan.versions.find(number);
    if (files == scan.versions.end()) return absl::NotFoundError("it is pinned, but not there");
    const auto old = serving.find(number);
    if (old != serving.end() && old->second.model->stamp == files->second.stamp) {
      return old->second.model;
    }
    if (!files->second.has_manifest) {
      ABSL_RETURN_IF_ERROR(CheckMayLackManifest(number, scan, before));
    }
    return load(number);
  };

  const v1::Pin& pin = *scan.pin;
  const bool chosen = !pin.versions().empty();
  const bool newest_only = !chosen && !pin.all();
  std::set<int64_t, std::greater<>> wanted(pin.versions().begin(), pin.versions().end());
  if (!chosen) {
    std::ranges::copy(std::views::keys(scan.versions), std::inserter(wanted, wanted.end()));
  }

  Repository::Versions after;
  bool failed = false;
  for (const int64_t number : wanted) {
    // After a failure, do not fall back to a version older than the one that is serving.
    if (newest_only && failed && !serving.empty() && number < serving.begin()->first) break;
    const absl::StatusOr<ModelHandle> model = obtain(number);
    after[number] = {model.value_or(nullptr), model.status()};
    failed |= !model.ok();
    if (newest_only && model.ok()) return after;
  }
  if (!failed) return after;
  for (const auto& [number, entry] : serving) {
    if (after[number].model == nullptr) after[number].model = entry.model;
  }
  return after;
}

}  // namespace kiln
