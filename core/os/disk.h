// Writes a file atomically: it appears whole or not at all.

#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln {

// The system calls that can fail in the middle of a write. Tests override them to inject failures.
// Each returns what its POSIX namesake does and sets errno. Thread-safe.
class Disk {
 public:
  static Disk& Real();

  virtual ~Disk() = default;

  virtual ssize_t Write(int descriptor, std::string_view bytes);
  virtual int Sync(int descriptor);
  // Fails with EEXIST if `to` exists, unless `replace` is set.
  virtual int Rename(const std::filesystem::path& from, const std::filesystem::path& to,
                     bool replace);
};

// Takes the next bytes of a file.
using ByteSink = absl::FunctionRef<absl::Status(std::string_view)>;

// Gives a whole file to a sink, piece by piece.
using ByteSource = absl::FunctionRef<absl::Status(ByteSink)>;

// Writes beside `file`, syncs, and renames. After a failure nothing new is left in the folder.
// ALREADY_EXISTS if `file` exists, unless `force` is set. Errors do not name the file.
absl::Status WriteAtomically(const std::filesystem::path& file, bool force, ByteSource content,
                             Disk& disk = Disk::Real());

}  // namespace kiln
