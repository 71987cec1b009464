// What sentence-transformers saves around an encoder: modules.json, and the settings beside it.
// Not thread-safe.

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

struct SentenceModel {
  // A Dense or a Normalize module.
  struct Module {
    bool dense = false;
    // Its folder, within the model's.
    std::filesystem::path path;
    Config config;
  };

  // sentence_bert_config.json, under any of its names, and config_sentence_transformers.json.
  Config encoder_settings;
  Config model_settings;
  // Whether the encoder runs with its classifier, as a reranker does, and not bare.
  bool classifies = false;
  // Values that take the place of those in config.json.
  Config overrides;
  // The attn_implementation that takes the place of config.json's. May be empty.
  std::string attention;
  // The index in transformers' `hidden_states` of the tokens to pool, if those are not
  // `last_hidden_state`. It may count from the end.
  std::optional<int64_t> hidden_state;
  // The config of the Pooling module, and the modules after it.
  std::optional<Config> pooling;
  std::vector<Module> later_modules;
  // How many of the embedding's numbers are kept.
  std::optional<int64_t> truncate_dim;
  // In place of those: the config of a SpladePooling module, and how many of its largest numbers
  // are kept.
  std::optional<Config> splade;
  std::optional<int64_t> max_active_dims;
  // What the library does to a text before the encoder, for a caller who sends tensors.
  std::vector<std::string> text_notes;
};

// The subfolder in which modules.json puts the encoder. Empty if it names none or cannot be read.
// UNIMPLEMENTED if another kind of module lies there.
absl::StatusOr<std::filesystem::path> FindEncoderSubfolder(const std::filesystem::path& folder);

// Nothing if the folder has no modules.json.
absl::StatusOr<std::optional<SentenceModel>> ReadSentenceModel(const Checkpoint& checkpoint);

// The same for CLIP, whose one module gives the features of a text or of an image. As it is
// constructed if the folder has no modules.json.
absl::StatusOr<SentenceModel> ReadSentenceTowers(const Checkpoint& checkpoint);

// Writes the nodes that pool the latest node's tokens into the output `sentence_embedding`, and
// returns a short description of them. `model` must have a pooling.
absl::StatusOr<std::string> WriteSentenceEmbedding(const Checkpoint& checkpoint,
                                                   const SentenceModel& model,
                                                   ManifestWriter& writer);

}  // namespace kiln
