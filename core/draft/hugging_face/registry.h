// The architectures that Kiln knows from Hugging Face folders. Thread-safe.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/draft/config.h"
#include "core/draft/writer.h"
#include "core/record/record.h"

namespace kiln {

struct Checkpoint {
  // Whether the record has a tensor at `path` or under it.
  bool Holds(std::string_view path) const;
  // The last name in the config's `architectures`, such as "BertModel". May be empty.
  std::string ClassName() const;

  std::filesystem::path folder;
  const Config& config;
  const Record& record;
};

// Whether transformers or timm wrote this config.json. Burn's holds whatever its user chose.
bool IsHuggingFaceConfig(const Config& config);

// Writes a model, and returns a few words for what it is.
using Architecture = absl::StatusOr<std::string> (*)(const Checkpoint&, ManifestWriter&);

// Refuses, by name, one that Kiln does not know.
absl::StatusOr<Architecture> FindArchitecture(const Config& config);

// Runs `architecture`, and checks that the record has what it names.
absl::StatusOr<std::string> WriteHuggingFace(Architecture architecture,
                                             const Checkpoint& checkpoint, ManifestWriter& writer);

// BERT, DistilBERT, RoBERTa and their copies.
absl::StatusOr<std::string> WriteEncoder(const Checkpoint& checkpoint, ManifestWriter& writer);
absl::StatusOr<std::string> WriteResNet(const Checkpoint& checkpoint, ManifestWriter& writer);
absl::StatusOr<std::string> WriteTimmResNet(const Checkpoint& checkpoint, ManifestWriter& writer);

// Whether timm's model of this name is a ResNet with no attention, blur or other norm.
bool IsTimmResNet(std::string_view name);

// Takes the latest node's tokens through the pooling of sentence-transformers, to the output.
// Returns a few words for it, or nothing if the folder has no such pooling.
absl::StatusOr<std::string> WritePooling(const Checkpoint& checkpoint, ManifestWriter& writer);

// The op for the activation that the config names under `key`.
absl::StatusOr<std::string> ActivationOp(const Config& config, std::string_view key,
                                         std::string_view fallback);

// Returns the latest node as `logits`, with the config's labels in a comment.
void WriteLogits(const Config& config, ManifestWriter& writer);

}  // namespace kiln
