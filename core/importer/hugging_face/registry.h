// The architectures that Kiln knows from Hugging Face folders. Each is a file in models/ that
// registers itself. Thread-safe once main() has begun.

#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"
#include "core/record/record.h"

namespace kiln {

// A model's folder, its config.json and its weights.
struct Checkpoint {
  // Whether the record has a tensor at `path` or under it.
  bool Holds(std::string_view path) const;
  // The number of rows in the table at `path`, or 0 if the record has none.
  int64_t Rows(std::string_view path) const;
  // `name` if the record has that path, or else empty. A model that has a head keeps its base model
  // under such a prefix.
  std::string Prefix(std::string_view name) const;

  // The folder of config.json, the weights and the tokenizer.
  std::filesystem::path encoder_folder() const {
    return subfolder.empty() ? folder : folder / subfolder;
  }

  std::filesystem::path folder;
  // Empty, unless sentence-transformers keeps the encoder apart, as in 0_Transformer.
  std::filesystem::path subfolder;
  Config config;
  const Record& record;
  // For reading further files of weights.
  RecordLimits limits;
};

struct Architecture {
  // transformers' model_type, or a few words for a family of timm's.
  std::string_view name;
  // Writes the model, and returns a few words for what it is. Each key of the config that it
  // neither reads nor ignores is then refused.
  absl::StatusOr<std::string> (*write)(const Checkpoint&, ManifestWriter&);
  // For a family of timm's: whether the model of this name belongs to it.
  bool (*matches_timm)(std::string_view name) = nullptr;
};

// Define one at namespace scope.
struct Registration {
  explicit Registration(const Architecture& architecture);
};

bool IsTimmConfig(const Config& config);

// Fails, naming the architecture, if Kiln does not know it.
absl::StatusOr<Architecture> FindArchitecture(const Config& config);

}  // namespace kiln
