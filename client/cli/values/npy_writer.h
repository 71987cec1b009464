// Writes a .npy file whose number of rows need not be known until the end.

#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {

// The file appears by a rename, so a failure or Ctrl-C leaves the old file whole, and a link is
// never followed. A process may have one writer at a time.
class NpyWriter {
 public:
  // Leaves room for the header of `like`.
  static absl::StatusOr<std::unique_ptr<NpyWriter>> Open(const std::filesystem::path& path,
                                                         const TensorSpec& like);
  ~NpyWriter();

  absl::Status Append(std::span<const std::byte> data);

  // `spec` describes all that was appended. Its header must be as long as that of `like`, as it is
  // for any two matrices.
  absl::Status Finish(const TensorSpec& spec);

 private:
  explicit NpyWriter(const std::filesystem::path& path);

  absl::Status Failure() const;

  const std::filesystem::path path_;
  const std::filesystem::path partial_;
  FILE* file_ = nullptr;
};

}  // namespace kiln
