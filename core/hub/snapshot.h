// A model from the Hugging Face Hub, as a folder in the Hub's own cache. Thread-safe, and safe
// beside other processes that use the cache.

#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/hub/id.h"
#include "core/hub/progress.h"
#include "core/hub/settings.h"

namespace kiln::hub {

// The folder has every file that the model needs.
struct Snapshot {
  std::filesystem::path folder;
  std::string commit;
};

// The revision as it was last fetched. It sends no request and writes nothing. NOT_FOUND says what
// the cache lacks.
absl::StatusOr<Snapshot> FindSnapshot(const Settings& settings, const Id& id);

struct FetchOptions {
  // How long to wait for the Hub to name the revision's commit, if the cache has a snapshot.
  absl::Duration patience = absl::Seconds(10);
  // Whether to check the hashes of the files that are cached already, and not only their sizes.
  bool verify = false;
};

// The revision as it is now, after downloading what the cache lacks. If the Hub does not say which
// commit that is, it is FindSnapshot(), with a warning.
absl::StatusOr<Snapshot> FetchSnapshot(const Settings& settings, const Id& id,
                                       const FetchOptions& options, Observer observer);

}  // namespace kiln::hub
