#include "core/repository/loader.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <ranges>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/suggest.h"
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
               const Limits& limits, std::function<void()> on_complete, Disk& disk)
    : directory_(std::move(directory)),
      repository_(repository),
      caches_(caches),
      limits_(limits),
      on_complete_(std::move(on_complete)),
      disk_(disk) {}

absl::StatusOr<std::unique_ptr<Loader>> Loader::Open(const fs::path& path, Repository& repository,
                                                     Caches& caches, const Limits& limits,
                                                     std::function<void()> on_complete,
                                                     Disk& disk) {
  ABSL_ASSIGN_OR_RETURN(ModelDirectory directory, ModelDirectory::Open(path));
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelName> names, directory.Names());
  auto loader = absl::WrapUnique(
      new Loader(std::move(directory), repository, caches, limits, std::move(on_complete), disk));
  absl::MutexLock lock(loader->mutex_);
  Staging::RemoveAbandoned(path);
  for (const ModelName& name : names) {
    Staging::RemoveAbandoned(*loader->directory_.Place(name));
    repository.Publish(name, {{0, {.loading = true}}});
    loader->awaited_.insert(name);
  }
  LOG_IF(WARNING, names.empty()) << Printable(path.native()) << " holds no models";
  return loader;
}

absl::Status Loader::WithinBudget(
    Source source, size_t unpublished,
    absl::FunctionRef<absl::Status(const LoadOptions&, Context&)> load) {
  LoadOptions options{.op_limits = limits_.op,
                      .record_limits = limits_.record,
                      .passes = !limits_.no_passes,
                      .strict = limits_.check || source == Source::kUploaded};
  const size_t held = repository_.SettledBytes(unpublished);
  options.record_limits.bytes -= std::min(limits_.record.bytes, held);
  Context context{caches_.buffers, caches_.primitives};
  absl::Status status;
  try {
    status = load(options, context);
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
}

absl::StatusOr<std::unique_ptr<ModelVersion>> Loader::Read(const ModelName& name,
                                                           const Scan::Version& files,
                                                           Source source, size_t unpublished) {
  auto model = std::make_unique<ModelVersion>();
  const absl::Status status = WithinBudget(
      source, unpublished, [&](const LoadOptions& options, Context& context) -> absl::Status {
        const auto started = std::chrono::steady_clock::now();
        ABSL_ASSIGN_OR_RETURN(static_cast<Model&>(*model),
                              Model::Load(files.path, options, context));
        model->load_time = std::chrono::steady_clock::now() - started;
        return absl::OkStatus();
      });
  if (Stamp(files.path) != files.stamp) {
    return absl::AbortedError("its files changed while they were being read");
  }
  ABSL_RETURN_IF_ERROR(status);
  std::error_code unreadable;
  model->name = name.text();
  ABSL_ASSIGN_OR_RETURN(model->place, directory_.Place(name));
  model->folder = fs::is_directory(files.path, unreadable) ? files.path : files.path.parent_path();
  model->stamp = files.stamp;
  return model;
}

absl::Status Loader::TryVersion(const ModelName& name, const Scan::Version& files) {
  absl::MutexLock lock(mutex_);
  return Read(name, files, Source::kStored).status();
}

Repository::Versions Loader::Prepare(const ModelName& name, const Scan& scan,
                                     const ModelHandle& fresh) {
  const Repository::Versions before = repository_.List(name.text());
  size_t unpublished = fresh == nullptr ? 0 : 1;
  return Choose(scan, before, [&](int64_t number) -> absl::StatusOr<ModelHandle> {
    mutex_.AssertHeld();
    if (fresh != nullptr && fresh->version == number) return fresh;
    Repository::Versions meanwhile = before;
    meanwhile[number].loading = true;
    if (meanwhile.contains(0) && meanwhile[0].loading) meanwhile.erase(0);
    repository_.Publish(name, std::move(meanwhile));
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ModelVersion> model,
                          Read(name, scan.versions.at(number), Source::kStored, unpublished));
    ++unpublished;
    model->version = number;
    return repository_.Adopt(std::move(model));
  });
}

void Loader::Apply(const ModelName& name, const Scan& scan, Repository::Versions versions) {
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
  repository_.Publish(name, std::move(versions));
  watches_[name] = {.seen = scan.stamp,
                    .applied = scan.stamp,
                    .crowded_at = crowded ? repository_.SettledBytes() : 0};
  if (complete) NoLongerAwait(name);
}

void Loader::NoLongerAwait(const ModelName& name) {
  if (awaited_.erase(name) > 0 && awaited_.empty()) on_complete_();
}

void Loader::LoadAll() {
  mutex_.lock();
  const std::set<ModelName> names = awaited_;
  mutex_.unlock();
  if (names.empty()) on_complete_();
  for (const ModelName& name : names) {
    absl::MutexLock lock(mutex_);
    if (stopping_ || watches_.contains(name)) continue;
    const Scan scan = Scan::Of(*directory_.Place(name));
    Apply(name, scan, Prepare(name, scan));
  }
}

void Loader::Poll() {
  absl::MutexLock lock(mutex_);
  const absl::StatusOr<std::vector<ModelName>> listed = directory_.Names();
  if (!listed.ok()) {
    LOG_EVERY_N_SEC(ERROR, 60) << "cannot poll: " << listed.status().message();
    return;
  }
  const std::set<ModelName> present(listed->begin(), listed->end());
  for (const ModelName& name : present) watches_.try_emplace(name);
  for (auto next = watches_.begin(); next != watches_.end() && !stopping_;) {
    const auto current = next++;
    auto& [name, watch] = *current;
    const Scan scan = Scan::Of(*directory_.Place(name));
    if (std::exchange(watch.seen, scan.stamp) != scan.stamp) continue;
    if (!present.contains(name)) {
      LogChanges(name, repository_.List(name.text()), {});
      repository_.Publish(name, {});
      NoLongerAwait(name);
      watches_.erase(current);
    } else if (!watch.unloaded &&
               (watch.applied != scan.stamp ||
                (watch.crowded_at > 0 && repository_.SettledBytes() < watch.crowded_at))) {
      Apply(name, scan, Prepare(name, scan));
    }
  }
}

absl::Status Loader::Load(const ModelName& name, const std::optional<v1::Pin>& pin) {
  ABSL_ASSIGN_OR_RETURN(const fs::path place, directory_.Place(name));
  if (pin) {
    ABSL_RETURN_IF_ERROR(CheckPin(*pin));
  }
  if (std::error_code missing; place != directory_.path() && fs::is_regular_file(place, missing)) {
    return absl::NotFoundError(Subject(name, 0) +
                               ": it is a file, but a repository's models are folders");
  }
  absl::MutexLock lock(mutex_);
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
  Repository::Versions after = Prepare(name, scan);
  absl::Status status = FirstError(name, after);
  if (pin && status.ok()) status = About("cannot store the pin", WritePin(*pin, place, disk_));
  // To a caller, PERMISSION_DENIED would mean a wrong token.
  if (absl::IsPermissionDenied(status)) status = absl::FailedPreconditionError(status.message());
  if (!pin || status.ok()) {
    Apply(name, scan, std::move(after));
    return status;
  }
  // The new pin was not stored, and a restart would lose it, so keep serving the same versions.
  Repository::Versions unchanged = before;
  for (const auto& [number, entry] : after) {
    if (!entry.error.ok()) unchanged[number].error = entry.error;
  }
  repository_.Publish(name, std::move(unchanged));
  return status;
}

absl::Status Loader::Unload(const ModelName& name) {
  absl::MutexLock lock(mutex_);
  Repository::Versions versions = repository_.List(name.text());
  if (versions.empty()) return repository_.Find(name.text(), std::nullopt).status();
  LogChanges(name, versions, {});
  for (auto& [number, entry] : versions) entry = {};
  repository_.Publish(name, std::move(versions));
  watches_[name].unloaded = true;
  NoLongerAwait(name);
  repository_.SettledBytes();
  return absl::OkStatus();
}

}  // namespace kiln
