// Writes the manifest for a Burn record or a Hugging Face folder. Thread-safe.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/record/record.h"
#include "core/tensor/dtype.h"

namespace kiln {

struct Draft {
  // The folder that the manifest belongs in, and the file that it names as its record.
  std::filesystem::path folder;
  std::filesystem::path record;
  // Every file that loading the manifest reads but its example, relative to `folder`.
  std::vector<std::filesystem::path> files;
  std::string manifest;
  // What the model is, in a few words.
  std::string summary;
  // How many of the manifest's comments begin with ASSUMED, and how many with LEFT OUT.
  int assumed = 0;
  int left_out = 0;
  // Why the manifest of an encoder of text has no `text`. NOT_FOUND if it has no tokenizer.
  absl::Status no_text;
  // Why that of a model of images has no `image`. NOT_FOUND if it has no preprocessor.
  absl::Status no_image;
};

// `path` is a record, or a folder that holds one. A Hugging Face model's config.json tells all that
// its manifest needs, so nothing in it is assumed; an architecture or an option that Kiln lacks is
// UNIMPLEMENTED, by name. `example`, unless it is empty, is a safetensors file that the manifest is
// to name as its example, and that gives a draft the sizes of its inputs.
absl::StatusOr<Draft> DraftManifest(const std::filesystem::path& path,
                                    DType precision = DType::kFp32,
                                    const std::filesystem::path& example = {});

// Whether the folder's settings are those of transformers, sentence-transformers or timm.
bool IsHuggingFaceFolder(const std::filesystem::path& folder);

// False for a record that Burn saved. Beside one, a config is only a hint, even one from the Hub.
bool MayBeHuggingFaceRecord(const Record& record);

// The weights that the folder's own library would load.
absl::StatusOr<std::filesystem::path> FindHuggingFaceRecord(const std::filesystem::path& folder);

struct ImportOptions {
  DType precision = DType::kFp32;
  bool expose_modules = false;
  // For the files of weights that it reads itself, such as a Dense module's.
  RecordLimits limits;
};

// DraftManifest() for a Hugging Face folder whose `record` has been read from `file` already.
absl::StatusOr<Draft> ImportHuggingFace(const std::filesystem::path& folder,
                                        const std::filesystem::path& file, const Record& record,
                                        const ImportOptions& options);

}  // namespace kiln
