#include "core/repository/loader.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <ranges>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"
#include "core/errors/suggest.h"
#include "core/repository/load_estimate.h"
#include "core/repository/version_policy.h"
#include "core/store/pin.h"
#include "core/store/staging.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::string Subject(const ModelName& name, int64_t version) {
  return absl::StrCat("model ", name, version > 0 ? absl::StrCat(" version ", version) : "");
}

// The error of the newest version that failed.
absl::Status FirstError(const ModelName& name, const Repository::Versions& versions) {
  for (const auto& [number, entry] : versions) {
    ABSL_RETURN_IF_ERROR(About(Subject(name, number) + " did not load", entry.error));
  }
  return absl::OkStatus();
}

void LogChanges(const ModelName& name, const Repository::Versions& before,
                const Repository::Versions& after) {
  const auto in = [](const Repository::Versions& versions, int64_t number) {
    return versions.contains(number) ? versions.at(number).model : nullptr;
  };
  for (const auto& [number, entry] : after) {
    LOG_IF(ERROR, !entry.error.ok())
        << Subject(name, number) << " did not load: " << entry.error.message();
    if (entry.model == nullptr || entry.model == in(before, number)) continue;
    LOG(INFO) << Subject(name, number) << " is serving";
    for (const Warning& warning : entry.model->warnings) {
      LOG(WARNING) << Subject(name, number) << ": " << warning.message;
    }
  }
  for (const auto& [number, entry] : before) {
    LOG_IF(INFO, entry.model != nullptr && in(after, number) == nullptr)
        << Subject(name, number) << " is no longer serving";
  }
}

}  // namespace

Loader::Loader(ModelDirectory directory, Repository& repository, Caches& caches,
               const Limits& limits, Options options)
    : directory_(std::move(directory)),
      repository_(repository),
      caches_(caches),
      limits_(limits),
      options_(std::move(options)),
      disk_(*options_.disk),
      changes_(repository, limits.record.bytes) {}

Loader::~Loader() { Stop(); }

void Loader::Stop() {
  changes_.StopAll(Refusal("stopping", absl::UnavailableError("the server is stopping")));
}

absl::StatusOr<std::unique_ptr<Loader>> Loader::Open(const fs::path& path, Repository& repository,
                                                     Caches& caches, const Limits& limits,
                                                     Options options) {
  absl::StatusOr<ModelDirectory> directory = ModelDirectory::Open(path, options.lone_name);
  ABSL_RETURN_IF_ERROR(About("--models", directory.status()));
  const absl::StatusOr<std::vector<ModelName>> names = directory->Names();
  ABSL_RETURN_IF_ERROR(About("--models", names.status()));
  LOG_IF(INFO, options.lone_name && !directory->is_lone_model())
      << "--model-name has no effect, since --models is a repository";
  auto loader = absl::WrapUnique(
      new Loader(*std::move(directory), repository, caches, limits, std::move(options)));
  absl::MutexLock lock(loader->mutex_);
  ABSL_RETURN_IF_ERROR(loader->OpenIds(*names));
  if (path.empty()) return loader;
  Staging::RemoveAbandoned(path);
  for (const ModelName& name : *names) {
    Staging::RemoveAbandoned(*loader->directory_.Place(name));
    repository.Publish(name, {{0, {.loading = true}}});
    loader->awaited_.insert(name);
  }
  LOG_IF(WARNING, loader->awaited_.empty()) << Printable(path.native()) << " holds no models";
  return loader;
}

absl::StatusOr<fs::path> Loader::Place(const ModelName& name) const {
  if (FindId(name) == nullptr) return directory_.Place(name);
  return absl::FailedPreconditionError(
      absl::StrCat("model ", name,
                   " is from --model-id, so it takes no pin, upload or training; serve a copy "
                   "under --models for those"));
}

absl::Status Loader::WithinBudget(
    Change& change, const fs::path& path, Source source,
    absl::FunctionRef<absl::Status(const LoadOptions&, Context&, const TrialRunner&)> load) {
  const TrialRunner runner = [&](size_t bytes, Context& context, auto run) {
    // Not the model's queue of requests, so that the two take turns.
    const size_t queue = absl::HashOf(change.name().text(), 'l');
    change.Hold(bytes);
    return options_.run_trial(queue, context, run);
  };
  return change.Load(EstimateLoad(path), [&](size_t granted, size_t held) {
    LoadOptions options{.op_limits = limits_.op,
                        .record_limits = limits_.record,
                        .passes = !limits_.no_passes,
                        .strict = limits_.check || source == Source::kUploaded,
                        .import_precision = options_.precision,
                        .import_only = source == Source::kFolderId || source == Source::kHubId};
    options.record_limits.bytes = granted;
    // What other loads hold is spare too, since a load that does not fit waits for them.
    const size_t settled = std::min<size_t>(held, repository_.model_bytes().held);
    options.spare_bytes = limits_.record.bytes - std::min(settled + granted, limits_.record.bytes);
    Context context{caches_.buffers, caches_.primitives, 1, {}, [&] { return change.Proceed(); }};
    absl::Status status;
    try {
      status = load(options, context, runner);
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("out of memory");
    }
    if (held > 0 && absl::IsResourceExhausted(status) &&
        absl::StrContains(status.message(), "--max-model-bytes")) {
      return absl::ResourceExhaustedError(
          absl::StrCat(status.message(), ", once the ", held,
                       " bytes of the models in memory are taken from its ", limits_.record.bytes));
    }
    return status;
  });
}

bool Loader::WouldCrowdOut(const ModelName& name, size_t bytes) {
  mutex_.lock();
  const std::set<ModelName> awaited = awaited_;
  mutex_.unlock();
  size_t weights = 0;
  // A model with a manifest holds its weights twice while it loads.
  size_t while_loading = 0;
  const auto loading = [](const auto& version) { return version.second.loading; };
  for (const ModelName& other : awaited) {
    if (other == name || FindId(other) != nullptr ||
        std::ranges::none_of(repository_.List(other.text()), loading)) {
      continue;
    }
    const VersionPaths versions = FindVersions(*directory_.Place(other)).value_or(VersionPaths());
    if (versions.empty()) continue;
    const fs::path& newest = versions.begin()->second;
    const size_t own = EstimateWeights(newest);
    weights += own + own / 64;
    if (HasManifest(newest)) while_loading = std::max(while_loading, own);
  }
  return weights > 0 &&
         repository_.model_bytes().held + bytes + weights + while_loading > limits_.record.bytes;
}

absl::StatusOr<std::unique_ptr<ModelVersion>> Loader::Read(Change& change,
                                                           const Scan::Version& files,
                                                           Source source) {
  const ModelName& name = change.name();
  auto model = std::make_unique<ModelVersion>();
  const auto load = [&](const LoadOptions& options, Context& context,
                        const TrialRunner& runner) -> absl::Status {
    const auto started = std::chrono::steady_clock::now();
    ABSL_ASSIGN_OR_RETURN(static_cast<Model&>(*model),
                          Model::Load(files.path, options, context, runner));
    const bool imported = source == Source::kStored && model->graph && !model->has_manifest;
    if (imported && WouldCrowdOut(name, model->bytes())) {
      model->KeepOnlyRecord(
          "beside the other models of --models, --max-model-bytes leaves no room for one");
    }
    model->load_time = std::chrono::steady_clock::now() - started;
    change.Hold(model->bytes());
    return absl::OkStatus();
  };
  const absl::Status status = WithinBudget(change, files.path, source, load);
  ABSL_RETURN_IF_ERROR(change.Proceed());
  // A commit's files never change, though other programs may add more of them to its snapshot.
  if (source != Source::kHubId && Stamp(files.path) != files.stamp) {
    return absl::AbortedError("its files changed while they were being read");
  }
  ABSL_RETURN_IF_ERROR(status);
  std::error_code unreadable;
  model->name = name.text();
  model->place = Place(name).value_or(files.path);
  model->folder = fs::is_directory(files.path, unreadable) ? files.path : files.path.parent_path();
  model->stamp = files.stamp;
  return model;
}

absl::Status Loader::TryVersion(const ModelName& name, const Scan::Version& files,
                                Changes::Wanted wanted) {
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(name, std::move(wanted)));
  return Read(*change, files, Source::kStored).status();
}

absl::StatusOr<Repository::Versions> Loader::Prepare(Change& change, const Scan& scan,
                                                     const ModelHandle& fresh) {
  const ModelName& name = change.name();
  const Repository::Versions before = repository_.List(name.text());
  absl::Status stopped;
  Repository::Versions after =
      Choose(scan, before, [&](int64_t number) -> absl::StatusOr<ModelHandle> {
        if (fresh != nullptr && fresh->version == number) return fresh;
        Repository::Versions meanwhile = before;
        meanwhile[number].loading = true;
        if (meanwhile.contains(0) && meanwhile[0].loading) meanwhile.erase(0);
        repository_.Publish(name, std::move(meanwhile));
        auto model = Read(change, scan.versions.at(number), Source::kStored);
        if (!model.ok()) stopped = change.Proceed();
        ABSL_RETURN_IF_ERROR(model.status());
        ABSL_RETURN_IF_ERROR(CheckLosesNothing(**model, number, before));
        (*model)->version = number;
        return change.Adopt(*std::move(model));
      });
  if (stopped.ok()) return after;
  LOG(WARNING) << Subject(name, 0) << ": its load was stopped: " << stopped.message();
  change.Publish(before);
  return About(Subject(name, 0) + " did not load", stopped);
}

void Loader::Serve(Change& change, const Scan& scan, const ModelHandle& fresh) {
  absl::StatusOr<Repository::Versions> versions = Prepare(change, scan, fresh);
  if (versions.ok()) Apply(change, scan, *std::move(versions));
}

void Loader::Apply(Change& change, const Scan& scan, Repository::Versions versions) {
  const ModelName& name = change.name();
  LogChanges(name, repository_.List(name.text()), versions);
  // If there is no version at all, the model's error already names the misnamed folders.
  if (!scan.versions.empty() && !scan.misnamed.empty()) {
    LOG(WARNING) << Subject(name, 0) << ": " << scan.misnamed;
    versions.begin()->second.warning = scan.misnamed;
  }
  const auto serves = [&](int64_t number) {
    return versions.contains(number) && versions.at(number).model != nullptr;
  };
  const bool complete = scan.pin.ok() && std::ranges::all_of(scan.pin->versions(), serves) &&
                        std::ranges::any_of(std::views::keys(versions), serves);
  const bool crowded = std::ranges::any_of(
      versions, [](const auto& each) { return absl::IsResourceExhausted(each.second.error); });
  change.Publish(std::move(versions));
  const size_t crowded_at = crowded ? changes_.HeldBytes() : 0;
  absl::MutexLock lock(mutex_);
  watches_[name] = {.seen = scan.stamp, .applied = scan.stamp, .crowded_at = crowded_at};
  if (complete) NoLongerAwait(name);
}

void Loader::Forget(Change& change) {
  const ModelName& name = change.name();
  LogChanges(name, repository_.List(name.text()), {});
  change.Publish({});
  absl::MutexLock lock(mutex_);
  NoLongerAwait(name);
  watches_.erase(name);
}

void Loader::NoLongerAwait(const ModelName& name) {
  if (awaited_.erase(name) > 0 && awaited_.empty()) options_.on_complete();
}

bool Loader::IsUnloaded(const ModelName& name) {
  absl::MutexLock lock(mutex_);
  return watches_.contains(name) && watches_.at(name).unloaded;
}

absl::Status Loader::Load(const ModelName& name, const std::optional<v1::Pin>& pin,
                          Changes::Wanted wanted) {
  if (const ModelId* id = FindId(name); id != nullptr && !pin) {
    return ReloadId(*id, std::move(wanted));
  }
  ABSL_ASSIGN_OR_RETURN(const fs::path place, Place(name));
  if (pin) {
    ABSL_RETURN_IF_ERROR(CheckPin(*pin));
  }
  if (std::error_code missing; place != directory_.path() && fs::is_regular_file(place, missing)) {
    return absl::NotFoundError(Subject(name, 0) +
                               ": it is a file, but a repository's models are folders");
  }
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(name, std::move(wanted)));
  Scan scan = Scan::Of(place);
  if (absl::IsNotFound(scan.error)) {
    const std::vector<ModelName> others = directory_.Names().value_or(std::vector<ModelName>());
    std::vector<std::string_view> names;
    names.reserve(others.size());
    for (const ModelName& other : others) names.emplace_back(other.text());
    return About(Subject(name, 0) + Suggestion(name.text(), names), scan.error);
  }
  const Repository::Versions before = repository_.List(name.text());
  if (pin) scan.pin = *pin;
  ABSL_ASSIGN_OR_RETURN(Repository::Versions after, Prepare(*change, scan));
  absl::Status status = FirstError(name, after);
  if (pin && status.ok()) status = About("cannot store the pin", WritePin(*pin, place, disk_));
  // To a caller, PERMISSION_DENIED would mean a wrong token.
  if (absl::IsPermissionDenied(status)) status = absl::FailedPreconditionError(status.message());
  if (!pin || status.ok()) {
    Apply(*change, scan, std::move(after));
    return status;
  }
  // The new pin was not stored, and a restart would lose it, so keep serving the same versions.
  Repository::Versions unchanged = before;
  for (const auto& [number, entry] : after) {
    if (!entry.error.ok()) unchanged[number].error = entry.error;
  }
  change->Publish(std::move(unchanged));
  return status;
}

absl::Status Loader::Unload(const ModelName& name) {
  const bool stopped_load = changes_.Stop(name, absl::AbortedError("the model was unloaded"));
  ABSL_ASSIGN_OR_RETURN(const auto change, changes_.Begin(name, nullptr));
  Repository::Versions versions = repository_.List(name.text());
  if (versions.empty() && !stopped_load) {
    return repository_.Find(name.text(), std::nullopt).status();
  }
  LogChanges(name, versions, {});
  for (auto& [number, entry] : versions) entry = {};
  change->Publish(std::move(versions));
  changes_.HeldBytes();  // Waits for the memory to be free.
  absl::MutexLock lock(mutex_);
  watches_[name].unloaded = true;
  NoLongerAwait(name);
  return absl::OkStatus();
}

}  // namespace kiln
