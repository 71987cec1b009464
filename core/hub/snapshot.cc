#include "core/hub/snapshot.h"

#include <cstdint>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/hub/api.h"
#include "core/hub/cache.h"
#include "core/hub/needed_files.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Snapshot> FindWhole(const Settings& settings, const Id& id, Cache::Check check) {
  const Cache cache(settings.cache, id);
  const std::optional<std::string> commit = cache.ReadRef();
  if (std::error_code absent; !commit || !fs::is_directory(cache.Folder(*commit), absent)) {
    return absl::NotFoundError("it is not in the cache " + Printable(settings.cache.native()));
  }
  const fs::path folder = cache.Folder(*commit);
  // huggingface_hub keeps no list when it fetches file by file, but marks those that it missed.
  const std::optional<Listing> listing = cache.ReadListing(*commit);
  const auto find = [&](const std::string& path) {
    if (listing) return listing->contains(path) ? Presence::kThere : Presence::kAbsent;
    if (std::error_code absent; fs::is_regular_file(folder / path, absent)) return Presence::kThere;
    return cache.IsMarkedAbsent(*commit, path) ? Presence::kAbsent : Presence::kUnknown;
  };
  const auto require = [&](const std::string& path) {
    if (listing ? cache.Holds(*commit, path, listing->at(path), check)
                : find(path) == Presence::kThere) {
      return absl::OkStatus();
    }
    return absl::NotFoundError(absl::StrCat(
        "the cached ", Printable(folder.native()), listing ? " lacks an intact " : " lacks ",
        Printable(path), listing ? "" : ", and the cache does not say whether the model has one"));
  };
  ABSL_ASSIGN_OR_RETURN(const std::set<std::string> needed, NeededFiles({folder, find, require}));
  for (const std::string& path : needed) {
    ABSL_RETURN_IF_ERROR(require(path));
  }
  return Snapshot{folder, *commit};
}

// Makes the snapshot of one commit whole.
class Completion {
 public:
  Completion(const Settings& settings, const Id& id, std::string commit, Cache::Check check,
             const Observer& observer)
      : api_(settings, id, observer),
        cache_(settings.cache, id),
        commit_(std::move(commit)),
        check_(check),
        observer_(observer) {}

  absl::StatusOr<Snapshot> Run() && {
    ABSL_RETURN_IF_ERROR(List());
    const fs::path folder = cache_.Folder(commit_);
    const auto find = [&](const std::string& path) {
      return listing_.contains(path) ? Presence::kThere : Presence::kAbsent;
    };
    const auto obtain = [&](const std::string& path) {
      return Holds(path) ? absl::OkStatus() : Add(path, [](uint64_t) {});
    };
    ABSL_ASSIGN_OR_RETURN(std::set<std::string> paths, NeededFiles({folder, find, obtain}));
    std::erase_if(paths, [&](const std::string& path) { return Holds(path); });
    ABSL_RETURN_IF_ERROR(AddAll(paths));
    // Last, so that the revision names the earlier snapshot until this one is whole.
    if (const absl::Status status = cache_.WriteRef(commit_); !status.ok()) {
      observer_.warn(status.message());
    }
    cache_.RemovePartialBlobs();
    return Snapshot{folder, commit_};
  }

 private:
  absl::Status List() {
    if (std::optional<Listing> cached = cache_.ReadListing(commit_)) {
      listing_ = *std::move(cached);
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(listing_, api_.List(commit_));
    // A cache that cannot be written may have every file already.
    cache_.WriteListing(commit_, listing_).IgnoreError();
    return absl::OkStatus();
  }

  bool Holds(const std::string& path) const {
    return cache_.Holds(commit_, path, listing_.at(path), check_);
  }

  absl::Status Add(const std::string& path, absl::FunctionRef<void(uint64_t)> show) const {
    const auto download = [&](PartialBlob& blob) {
      return api_.Download(commit_, path, blob, [&] { show(blob.size()); });
    };
    const absl::Status status =
        cache_.Add(commit_, path, listing_.at(path), check_, observer_, download);
    ABSL_RETURN_IF_ERROR(observer_.proceed());
    return About(Printable(path), status);
  }

  absl::Status AddAll(const std::set<std::string>& paths) const {
    if (paths.empty()) return absl::OkStatus();
    uint64_t total = 0;
    for (const std::string& path : paths) total += listing_.at(path).size;
    observer_.inform(absl::StrCat("downloading ", DescribeSize(total), " into ",
                                  Printable(cache_.Folder(commit_).native())));
    Meter meter(observer_, total);
    uint64_t done = 0;
    for (const std::string& path : paths) {
      ABSL_RETURN_IF_ERROR(Add(path, [&](uint64_t bytes) { meter.Show(done + bytes); }));
      done += listing_.at(path).size;
    }
    return absl::OkStatus();
  }

  const Api api_;
  const Cache cache_;
  const std::string commit_;
  const Cache::Check check_;
  const Observer& observer_;
  Listing listing_;
};

}  // namespace

absl::StatusOr<Snapshot> FindSnapshot(const Settings& settings, const Id& id) {
  return FindWhole(settings, id, Cache::Check::kSize);
}

absl::StatusOr<Snapshot> FetchSnapshot(const Settings& settings, const Id& id,
                                       const FetchOptions& options, Observer observer) {
  observer.bar &= settings.progress_bars;
  const Cache::Check check = options.verify ? Cache::Check::kHash : Cache::Check::kSize;
  absl::StatusOr<Snapshot> cached = FindWhole(settings, id, check);
  if (settings.offline) {
    if (!absl::IsNotFound(cached.status())) return cached;
    return absl::NotFoundError(absl::StrCat(cached.status().message(),
                                            "; HF_HUB_OFFLINE is set, so run `kiln pull ",
                                            id.Text(), "` where the Hub can be reached"));
  }
  if (IsCommit(id.revision)) {
    return cached.ok() ? cached : Completion(settings, id, id.revision, check, observer).Run();
  }
  const Api api(settings, id, observer);
  const absl::StatusOr<std::string> commit =
      cached.ok() ? api.CommitWithin(options.patience) : api.Commit();
  ABSL_RETURN_IF_ERROR(observer.proceed());
  if (!commit.ok()) {
    if (!cached.ok()) return commit.status();
    observer.warn(absl::StrCat("using the cached commit ", cached->commit,
                               ", which may not be the newest: ", commit.status().message()));
    return cached;
  }
  if (cached.ok() && cached->commit == *commit && Cache(settings.cache, id).ReadListing(*commit)) {
    return cached;
  }
  return Completion(settings, id, *commit, check, observer).Run();
}

}  // namespace kiln::hub
