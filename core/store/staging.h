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

  // Renames the folder to `version`, durably. ALREADY_EXISTS if another writer has taken that
  // number, in which case Publish() may be called again with another.
  absl::Status Publish(int64_t version);

  // Moves a version's folder out of the model's, atomically and durably. Its files are deleted when
  // this object is destroyed.
  absl::Status Retire(const std::filesystem::path& version);

  // Whether no other writer, in any process, is staging a version of this model.
  bool IsAlone() const;

  // Removes the staging folders that dead processes have left in `parent`.
  static void RemoveAbandoned(const std::filesystem::path& parent);

 private:
  Staging(std::filesystem::path place, std::filesystem::path top, Disk& disk);

  const std::filesystem::path place_;
  const std::filesystem::path top_;
  Disk& disk_;
  // A locked file's descriptor. The system releases the lock if this process dies.
  int lock_ = -1;
};

}  // namespace kiln
