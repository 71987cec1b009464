// A version's folder while it is being written: hidden, until one rename publishes it.

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "core/os/disk.h"

namespace kiln {

// Not thread-safe. Destroying it removes whatever has not been published.
class Staging {
 public:
  // For a version of the model whose folder is `place`, which need not exist yet.
  static absl::StatusOr<std::unique_ptr<Staging>> Create(const std::filesystem::path& place,
                                                         Disk& disk);
  ~Staging();

  // Where the files go. Whoever writes one makes it durable.
  std::filesystem::path folder() const;

  // Makes the folder that version, durably. ALREADY_EXISTS if another writer has the number, in
  // which case it may be tried with another.
  absl::Status Publish(int64_t version);

  // Takes a version's folder away in one step, durably. Its files go with this object.
  absl::Status Retire(const std::filesystem::path& version);

  // Whether no other writer, in any process, is staging a version of this model.
  bool IsAlone() const;

  // Removes from `parent` what processes that have died were staging.
  static void RemoveAbandoned(const std::filesystem::path& parent);

 private:
  Staging(std::filesystem::path place, std::filesystem::path top, Disk& disk);

  const std::filesystem::path place_;
  const std::filesystem::path top_;
  Disk& disk_;
  // Held locked, which the system undoes if this process dies.
  int lock_ = -1;
};

}  // namespace kiln
