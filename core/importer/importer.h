// Writes the manifest for a Burn record or a Hugging Face folder. Thread-safe.

#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "core/tensor/dtype.h"

namespace kiln {

struct Draft {
  // The file that the manifest names as its record.
  std::filesystem::path record;
  std::string manifest;
  // What the model is, in a few words.
  std::string summary;
  // How many of the manifest's comments begin with ASSUMED, and how many with LEFT OUT.
  int assumed = 0;
  int left_out = 0;
};

// `path` is a record, or a folder that holds one. A Hugging Face model's config.json tells all that
// its manifest needs, so nothing in it is assumed; an architecture or an option that Kiln lacks is
// UNIMPLEMENTED, by name. `example`, unless it is empty, is a safetensors file that the manifest is
// to name as its example, and that gives a draft the sizes of its inputs.
absl::StatusOr<Draft> DraftManifest(const std::filesystem::path& path,
                                    DType precision = DType::kFp32,
                                    const std::filesystem::path& example = {});

}  // namespace kiln
