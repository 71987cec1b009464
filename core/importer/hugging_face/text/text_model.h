// A manifest's `text`: what the model's library does to a text before the graph, and to the
// graph's outputs after it. Thread-safe.

#pragma once

#include <cstdint>

#include "core/importer/hugging_face/registry.h"
#include "core/importer/hugging_face/text/sentence_transformers.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// What an encoder's graph takes and gives.
struct TextGraph {
  enum class Head : uint8_t {
    kNone,
    kEmbedding,
    kSparseEmbedding,
    kSequenceClasses,
    kTokenClasses,
    kAnswerSpan
  };

  Head head = Head::kNone;
  int64_t classes = 0;
  // The most tokens that it can run.
  int64_t positions = 0;
  // Whether it has no table of positions, so that a folder may ask for more than `positions`.
  bool runs_longer = false;
  // Whether it has the output `last_hidden_state`.
  bool token_vectors = false;
};

// `sentence` is as it is constructed if the folder has no modules.json.
//
// If the folder has no tokenizer, or a setting that Kiln cannot follow, the writer is told why
// there is no `text`: NOT_FOUND for the first. The graph is right either way.
void WriteTextModel(const Checkpoint& checkpoint, const SentenceModel& sentence,
                    const TextGraph& graph, ManifestWriter& writer);

}  // namespace kiln
