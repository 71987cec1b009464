// Keeps the repository in memory in step with the one on disk.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/repository/repository.h"
#include "core/repository/transfer.h"
#include "core/resources/caches.h"
#include "core/resources/limits.h"
#include "core/store/directory.h"
#include "core/store/scan.h"

namespace kiln {

// Thread-safe. It loads one version at a time, on its caller's thread, and logs what it does.
class Loader {
 public:
  // Marks the models that are there as loading. `on_complete` is called when all of them are
  // serving, unloaded or deleted.
  static absl::StatusOr<std::unique_ptr<Loader>> Open(const std::filesystem::path& path,
                                                      Repository& repository, Caches& caches,
                                                      const Limits& limits,
                                                      std::function<void()> on_complete,
                                                      Disk& disk = Disk::Real());

  // Loads the models that Open() found. A bad one does not stop the rest.
  void LoadAll();

  // Applies the changes to each model whose files have stayed the same since the previous Poll().
  // Retries a version that was refused for lack of memory once the models hold less.
  void Poll();

  // Makes LoadAll() and Poll() return after their current model.
  void Stop() { stopping_ = true; }

  // These are the calls of kiln.v1.Models, which says what they do.
  absl::Status Load(const ModelName& name, const std::optional<v1::Pin>& pin = std::nullopt);
  absl::Status Unload(const ModelName& name);
  absl::StatusOr<v1::UploadResponse> Upload(const v1::VersionFiles& header, NextBytes next);

  // The folder or record of a model, which need not exist.
  absl::StatusOr<std::filesystem::path> Place(const ModelName& name) const {
    return directory_.Place(name);
  }

  // The models that are on disk now, whether or not they have been loaded.
  absl::StatusOr<std::vector<ModelName>> Names() const { return directory_.Names(); }

  // Loads a version and discards it, to see whether it loads. Does not change what is served.
  absl::Status TryVersion(const ModelName& name, const Scan::Version& files);

  // Like Upload(), for the files that `write` puts in a folder, a manifest among them. `check` is
  // given a scan of the model's folder, and if it passes, the files become the version after that
  // scan's highest. Stores nothing, and is ABORTED, if another writer takes that number. An
  // unloaded model stays unloaded. With `new_example`, the outputs of the manifest's example are
  // recomputed first.
  absl::StatusOr<ModelHandle> Append(
      const ModelName& name, bool new_example, absl::FunctionRef<absl::Status(const Scan&)> check,
      absl::FunctionRef<absl::Status(const std::filesystem::path&, Disk&)> write);

  // Removes the folders of all but the newest `keep` versions, sparing those that are pinned or
  // serve. Adds to `removed` as it goes.
  absl::Status Prune(const ModelName& name, int64_t keep, std::vector<int64_t>& removed);

 private:
  struct Watch {
    // The stamps of the latest scan, and of the latest that was acted on.
    size_t seen = 0;
    std::optional<size_t> applied;
    bool unloaded = false;
    // If a version was refused for its size: the memory that the models held then.
    size_t crowded_at = 0;
  };

  Loader(ModelDirectory directory, Repository& repository, Caches& caches, const Limits& limits,
         std::function<void()> on_complete, Disk& disk);

  // Where the files of a version have come from.
  enum class Source : uint8_t { kStored, kUploaded, kPublished };

  // Runs `load`, limited to the memory that the models in memory are not using. `unpublished` is as
  // for Repository::SettledBytes().
  absl::Status WithinBudget(Source source, size_t unpublished,
                            absl::FunctionRef<absl::Status(const LoadOptions&, Context&)> load)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::unique_ptr<ModelVersion>> Read(const ModelName& name,
                                                     const Scan::Version& files, Source source,
                                                     size_t unpublished = 0)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Loads a staged folder, calls `store` to publish it and return its version number, and serves it
  // if the pin allows.
  absl::StatusOr<ModelHandle> Install(
      const ModelName& name, const std::filesystem::path& folder, Source source,
      absl::FunctionRef<absl::StatusOr<int64_t>(const ModelVersion&)> store);
  // Loads and returns the versions that should serve. `fresh`, unless null, is a version that is
  // already loaded and need not be read again.
  Repository::Versions Prepare(const ModelName& name, const Scan& scan,
                               const ModelHandle& fresh = nullptr)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Apply(const ModelName& name, const Scan& scan, Repository::Versions versions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoLongerAwait(const ModelName& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ModelDirectory directory_;
  Repository& repository_;
  Caches& caches_;
  const Limits limits_;
  const std::function<void()> on_complete_;
  Disk& disk_;
  std::atomic<bool> stopping_ = false;

  absl::Mutex mutex_;
  std::map<ModelName, Watch> watches_ ABSL_GUARDED_BY(mutex_);
  // The models that Open() found and that do not serve yet.
  std::set<ModelName> awaited_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
