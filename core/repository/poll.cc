// The calls of Loader that go through every model on disk: the first loads, and the polls.

#include <chrono>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "core/repository/loader.h"

namespace kiln {

std::future<void> Loader::StartLoad(const std::function<void()>& load) const {
  try {
    std::future<void> done = std::async(std::launch::async, load);
    done.wait_for(absl::ToChronoMilliseconds(options_.patience));
    return done;
  } catch (const std::system_error&) {
    load();
    return {};
  }
}

void Loader::ServeUntilChanged(Change& change, const Scan& scan) {
  mutex_.lock();
  unasked_[change.name()] = {scan.stamp, &change};
  mutex_.unlock();
  Serve(change, scan);
  absl::MutexLock lock(mutex_);
  unasked_.erase(change.name());
}

void Loader::LoadAll() {
  mutex_.lock();
  const std::set<ModelName> names = awaited_;
  mutex_.unlock();
  if (names.empty()) options_.on_complete();
  std::vector<std::future<void>> loads;  // Each waits as it is destroyed.
  loads.reserve(names.size());
  for (const ModelName& name : names) {
    loads.push_back(StartLoad([this, name] {
      const auto change = changes_.Begin(name, absl::OkStatus);
      absl::ReleasableMutexLock lock(mutex_);
      if (!change.ok() || !watches_.try_emplace(name).second) return;
      lock.Release();
      if (const ModelId* id = FindId(name)) return StartId(**change, *id);
      ServeUntilChanged(**change, Scan::Of(*directory_.Place(name)));
    }));
  }
}

bool Loader::IsDue(const ModelName& name, size_t stamp, bool present) {
  absl::ReleasableMutexLock lock(mutex_);
  // LoadAll() has yet to reach it.
  if (awaited_.contains(name) && !watches_.contains(name)) return false;
  Watch& watch = watches_[name];
  if (std::exchange(watch.seen, stamp) != stamp) return false;
  if (!present) return true;
  if (watch.unloaded) return false;
  if (watch.applied != stamp) return true;
  const size_t crowded_at = watch.crowded_at;
  lock.Release();
  return crowded_at > 0 && changes_.HeldBytes() < crowded_at;
}

void Loader::Refresh(const ModelName& name, size_t stamp, bool present) {
  const auto change = changes_.Begin(name, absl::OkStatus);
  if (!change.ok()) return;
  const Scan scan = Scan::Of(*directory_.Place(name));
  if (scan.stamp != stamp) return;
  if (!present) return Forget(**change);
  if (!IsUnloaded(name)) ServeUntilChanged(**change, scan);
}

void Loader::Poll() {
  const absl::StatusOr<std::vector<ModelName>> listed = directory_.Names();
  if (!listed.ok()) {
    LOG_EVERY_N_SEC(ERROR, 60) << "cannot poll: " << listed.status().message();
    return;
  }
  const std::set<ModelName> on_disk(listed->begin(), listed->end());
  std::set<ModelName> names = on_disk;
  mutex_.lock();
  for (const auto& [name, watch] : watches_) names.insert(name);
  mutex_.unlock();
  for (const ModelName& name : names) {
    if (FindId(name) != nullptr) {
      LOG_IF_EVERY_N_SEC(WARNING, on_disk.contains(name), 600)
          << "passing over the folder " << absl::StrCat(name) << ": --model-id has that name";
      continue;
    }
    const size_t stamp = Scan::Of(*directory_.Place(name)).stamp;
    if (changes_.IsChanging(name)) {
      absl::MutexLock lock(mutex_);
      const auto load = unasked_.find(name);
      if (load != unasked_.end() && load->second.first != stamp) {
        load->second.second->Stop(absl::AbortedError("its files have changed"));
      }
      continue;
    }
    const bool present = on_disk.contains(name);
    if (!IsDue(name, stamp, present)) continue;
    polled_.push_back(StartLoad([=, this] { Refresh(name, stamp, present); }));
  }
  polled_.remove_if([](const std::future<void>& load) {
    return !load.valid() || load.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

}  // namespace kiln
