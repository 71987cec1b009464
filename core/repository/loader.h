// Keeps the repository in memory in step with the one on disk.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/hub/settings.h"
#include "core/repository/changes.h"
#include "core/repository/model_id.h"
#include "core/repository/repository.h"
#include "core/repository/transfer.h"
#include "core/resources/caches.h"
#include "core/resources/limits.h"
#include "core/store/directory.h"
#include "core/store/scan.h"

namespace kiln {

// Thread-safe. It logs what it does. See Changes for what runs side by side.
class Loader {
 public:
  struct Options {
    // Called when all the models that Open() found are serving, unloaded or deleted.
    std::function<void()> on_complete = [] {};
    // Runs a model's warm-up or example, with `context` or a copy of it. `queue` is the same for
    // all of a model's loads.
    std::function<absl::Status(size_t queue, Context& context,
                               absl::FunctionRef<absl::Status(Context&)> run)>
        run_trial = RunTrialHere;
    // How long LoadAll() and Poll() wait for one model before they start the next.
    absl::Duration patience = absl::Milliseconds(500);
    Disk* disk = &Disk::Real();
    // These are --model-name, --model-id and --precision. The ids' names must differ.
    std::optional<ModelName> lone_name;
    std::vector<ModelId> ids;
    DType precision = DType::kFp32;
    // Called if LoadAll() fails to download or load one of `ids`, unless it was stopped.
    std::function<void(const absl::Status&)> on_id_failed = [](const absl::Status&) {};
    // Whether a download may draw a bar on a terminal.
    bool progress_bar = false;
  };

  // Marks the models that are there, and those of `Options::ids`, as loading. `path` is --models,
  // and may be empty.
  static absl::StatusOr<std::unique_ptr<Loader>> Open(const std::filesystem::path& path,
                                                      Repository& repository, Caches& caches,
                                                      const Limits& limits, Options options);
  ~Loader();

  // Loads the models that Open() found, and waits for them. A bad one does not stop the rest.
  // Nothing else downloads.
  void LoadAll();

  // Applies the changes to each model whose files have stayed the same since the previous Poll().
  // Retries a version that was refused for lack of memory once the models hold less. A slow load
  // goes on after it returns. Only one thread may call it.
  void Poll();

  // Stops every load, now and from now on. A publish goes on, since it saves a user's work.
  void Stop();

  // These are the calls of kiln.v1.Models, which says what they do. A load stops once `wanted`
  // fails, and leaves the model as it was.
  absl::Status Load(const ModelName& name, const std::optional<v1::Pin>& pin = std::nullopt,
                    Changes::Wanted wanted = absl::OkStatus);
  absl::Status Unload(const ModelName& name);
  absl::StatusOr<v1::UploadResponse> Upload(const v1::VersionFiles& header, NextBytes next,
                                            Changes::Wanted wanted = absl::OkStatus);

  // The folder or record of a model, which need not exist. Whatever writes asks for it here, so a
  // model of --model-id has none.
  absl::StatusOr<std::filesystem::path> Place(const ModelName& name) const;

  // The models that are on disk now, whether or not they have been loaded.
  absl::StatusOr<std::vector<ModelName>> Names() const { return directory_.Names(); }

  // Loads a version and discards it, to see whether it loads. Does not change what is served.
  absl::Status TryVersion(const ModelName& name, const Scan::Version& files,
                          Changes::Wanted wanted);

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

  using Change = Changes::Change;

  // Where the files of a version have come from.
  enum class Source : uint8_t { kStored, kUploaded, kPublished, kFolderId, kHubId };

  Loader(ModelDirectory directory, Repository& repository, Caches& caches, const Limits& limits,
         Options options);

  // Runs `load` on the version at `path`, limited to the memory that other models are not using.
  absl::Status WithinBudget(
      Change& change, const std::filesystem::path& path, Source source,
      absl::FunctionRef<absl::Status(const LoadOptions&, Context&, const TrialRunner&)> load);
  // Whether a version of `bytes` would leave too little for the stored models that Open() found and
  // that have yet to load.
  bool WouldCrowdOut(const ModelName& name, size_t bytes);
  absl::StatusOr<std::unique_ptr<ModelVersion>> Read(Change& change, const Scan::Version& files,
                                                     Source source);
  // Loads a staged folder, calls `store` to publish it and return its version number, and serves it
  // if the pin allows.
  absl::StatusOr<ModelHandle> Install(
      Change& change, const std::filesystem::path& folder, Source source,
      absl::FunctionRef<absl::StatusOr<int64_t>(const ModelVersion&)> store);
  // Loads and returns the versions that should serve. `fresh`, unless null, is a version that is
  // already loaded and need not be read again. Fails only if the change is stopped.
  absl::StatusOr<Repository::Versions> Prepare(Change& change, const Scan& scan,
                                               const ModelHandle& fresh = nullptr);
  void Apply(Change& change, const Scan& scan, Repository::Versions versions);
  // Prepare(), then Apply().
  void Serve(Change& change, const Scan& scan, const ModelHandle& fresh = nullptr);

  // Checks `Options::ids` against `stored`, the models of --models, and announces them.
  absl::Status OpenIds(const std::vector<ModelName>& stored) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null unless --model-id named the model.
  const ModelId* FindId(const ModelName& name) const;
  // Reads a folder of --model-id. `commit` is empty unless it came from the Hub.
  absl::StatusOr<std::unique_ptr<ModelVersion>> ReadId(Change& change, const ModelId& id,
                                                       const std::filesystem::path& folder,
                                                       const std::string& commit);
  absl::StatusOr<std::unique_ptr<ModelVersion>> FetchAndRead(Change& change, const ModelId& id);
  // Serves `model`, or publishes its error.
  absl::Status ServeId(Change& change, absl::StatusOr<std::unique_ptr<ModelVersion>> model);
  // The first load, which may download.
  void StartId(Change& change, const ModelId& id);
  // Load(), from the folder or the cache as it is now.
  absl::Status ReloadId(const ModelId& id, Changes::Wanted wanted);

  // Notes the stamp of the model's files, and returns whether a poll should act on them.
  bool IsDue(const ModelName& name, size_t stamp, bool present);
  // Acts on the model's files, if they still have this stamp.
  void Refresh(const ModelName& name, size_t stamp, bool present);
  // Serve(), for a load that no caller asked for. It stops if a poll finds that the files changed.
  void ServeUntilChanged(Change& change, const Scan& scan);
  // Runs `load` on a thread of its own, and waits up to `Options::patience` for it.
  std::future<void> StartLoad(const std::function<void()>& load) const;
  // For a model that is no longer on disk.
  void Forget(Change& change);
  bool IsUnloaded(const ModelName& name);
  void NoLongerAwait(const ModelName& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ModelDirectory directory_;
  Repository& repository_;
  Caches& caches_;
  const Limits limits_;
  const Options options_;
  Disk& disk_;
  Changes changes_;
  // Set by Open(), if an id is on the Hub.
  hub::Settings hub_;

  absl::Mutex mutex_;
  std::map<ModelName, Watch> watches_ ABSL_GUARDED_BY(mutex_);
  // The models that Open() found and that do not serve yet.
  std::set<ModelName> awaited_ ABSL_GUARDED_BY(mutex_);
  // The stamp of the files that each call of ServeUntilChanged() is loading.
  std::map<ModelName, std::pair<size_t, Change*>> unasked_ ABSL_GUARDED_BY(mutex_);
  // The loads that outlasted their Poll(). Last, so that they end first.
  std::list<std::future<void>> polled_;
};

}  // namespace kiln
