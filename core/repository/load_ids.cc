// The calls of Loader for the models of --model-id. Each has one version, and only reads its
// folder.

#include <algorithm>
#include <future>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/hub/snapshot.h"
#include "core/repository/loader.h"
#include "core/repository/version_policy.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kIdVersion = 1;
// How long the Hub has to name a newer commit, counted while the cached one loads.
constexpr absl::Duration kHubPatience = absl::Milliseconds(350);

ModelHandle ServingVersion(const Repository::Versions& versions) {
  return versions.contains(kIdVersion) ? versions.at(kIdVersion).model : nullptr;
}

}  // namespace

const ModelId* Loader::FindId(const ModelName& name) const {
  const auto found = std::ranges::find(options_.ids, name, &ModelId::name);
  return found == options_.ids.end() ? nullptr : &*found;
}

absl::Status Loader::OpenIds(const std::vector<ModelName>& stored) {
  if (std::ranges::any_of(options_.ids, [](const ModelId& id) { return id.hub.has_value(); })) {
    ABSL_ASSIGN_OR_RETURN(hub_, hub::Settings::FromEnvironment());
  }
  for (const ModelId& id : options_.ids) {
    if (std::ranges::count(stored, id.name) > 0) {
      return Invalid("--models and --model-id both have a model ", id.name,
                     "; name one otherwise, as --model-id NAME=", Printable(id.text));
    }
    repository_.AddAlias(id.text, id.name);
    if (id.hub) repository_.AddAlias(id.hub->model, id.name);
    repository_.Publish(id.name, {{kIdVersion, {.loading = true}}});
    awaited_.insert(id.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ModelVersion>> Loader::ReadId(Change& change, const ModelId& id,
                                                             const fs::path& folder,
                                                             const std::string& commit) {
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<ModelVersion> model,
      Read(change, {folder, Stamp(folder)}, id.hub ? Source::kHubId : Source::kFolderId));
  model->version = kIdVersion;
  model->from_model_id = true;
  if (id.hub) model->hub_id = id.hub->model;
  model->hub_commit = commit;
  return model;
}

absl::StatusOr<std::unique_ptr<ModelVersion>> Loader::FetchAndRead(Change& change,
                                                                   const ModelId& id) {
  const std::string subject = Printable(id.text);
  const hub::Observer observer{
      .proceed = [&] { return change.Proceed(); },
      .inform = [&](std::string_view line) { LOG(INFO) << subject << ": " << line; },
      .warn = [&](std::string_view line) { LOG(WARNING) << subject << ": " << line; },
      .bar = options_.progress_bar};
  const absl::StatusOr<hub::Snapshot> cached = hub::FindSnapshot(hub_, *id.hub);
  const size_t stamp = cached.ok() ? Stamp(cached->folder) : 0;
  auto fetching = std::async(std::launch::async | std::launch::deferred, [&] {
    return hub::FetchSnapshot(hub_, *id.hub, {.patience = kHubPatience}, observer);
  });
  // The cached commit is nearly always the newest, so it loads while the Hub is asked.
  absl::StatusOr<std::unique_ptr<ModelVersion>> model =
      cached.ok() ? ReadId(change, id, cached->folder, cached->commit) : cached.status();
  const absl::StatusOr<hub::Snapshot> fetched = fetching.get();
  ABSL_RETURN_IF_ERROR(change.Proceed());
  if (!fetched.ok()) {
    if (!model.ok()) return About(subject, fetched.status());
    observer.warn(absl::StrCat("using the cached commit ", cached->commit,
                               ", since the Hub's cannot be had: ", fetched.status().message()));
    return model;
  }
  if (cached.ok() && cached->commit == fetched->commit && Stamp(cached->folder) == stamp)
    return model;
  model = absl::CancelledError();  // Frees its memory for the next.
  return ReadId(change, id, fetched->folder, fetched->commit);
}

absl::Status Loader::ServeId(Change& change, absl::StatusOr<std::unique_ptr<ModelVersion>> model) {
  const ModelName& name = change.name();
  Repository::Entry entry{ServingVersion(repository_.List(name.text())), model.status()};
  if (model.ok()) {
    LOG_IF(INFO, !(*model)->hub_commit.empty()) << "model " << absl::StrCat(name) << " is "
                                                << (*model)->hub_id << "@" << (*model)->hub_commit;
    entry.model = change.Adopt(*std::move(model));
  }
  // To a caller, PERMISSION_DENIED would mean a wrong token.
  if (absl::IsPermissionDenied(entry.error)) {
    entry.error = absl::FailedPreconditionError(entry.error.message());
  }
  absl::Status status = About(absl::StrCat("model ", name, " did not load"), entry.error);
  Apply(change, {.pin = v1::Pin()}, {{kIdVersion, std::move(entry)}});
  return status;
}

void Loader::StartId(Change& change, const ModelId& id) {
  auto model = id.hub ? FetchAndRead(change, id) : ReadId(change, id, id.folder, "");
  if (const absl::Status stopped = change.Proceed(); !stopped.ok()) {
    LOG(WARNING) << "model " << absl::StrCat(id.name)
                 << ": its load was stopped: " << stopped.message();
  } else if (const absl::Status status = ServeId(change, std::move(model)); !status.ok()) {
    options_.on_id_failed(status);
  }
}

absl::Status Loader::ReloadId(const ModelId& id, Changes::Wanted wanted) {
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(id.name, std::move(wanted)));
  absl::StatusOr<hub::Snapshot> found = hub::Snapshot{id.folder};
  if (id.hub) found = hub::FindSnapshot(hub_, *id.hub);
  if (!found.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(Printable(id.text), ": ", found.status().message(),
                     "; a request starts no download, so run `kiln pull ", Printable(id.text),
                     "` on the server's machine"));
  }
  const Repository::Versions before = repository_.List(id.name.text());
  const ModelHandle serving = ServingVersion(before);
  if (serving != nullptr && serving->folder == found->folder &&
      serving->stamp == Stamp(found->folder)) {
    change->Publish({{kIdVersion, {serving}}});
    return absl::OkStatus();
  }
  change->Publish({{kIdVersion, {.model = serving, .loading = true}}});
  auto model = ReadId(*change, id, found->folder, found->commit);
  absl::Status stopped = change->Proceed();
  if (const absl::Status lost =
          model.ok() ? CheckLosesNothing(**model, kIdVersion, before) : absl::OkStatus();
      !lost.ok()) {
    model = lost;
  }
  if (stopped.ok()) return ServeId(*change, std::move(model));
  change->Publish(before);
  return stopped;
}

}  // namespace kiln
