// A transformer encoder of text. An architecture describes it, and WriteEncoder() writes it with
// the head or the pooling that its folder asks for. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/layers.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

struct Encoder {
  // The paths of the tables whose rows are added, and of the norm after them.
  struct Embeddings {
    std::string words;
    std::string positions;
    // Empty if tokens have no types.
    std::string types;
    std::string norm;
    // Whether every token has the one type in `types`, so that the caller gives none.
    bool one_type = false;
    // If set, positions count from this token's id plus 1, and pass over that token.
    std::optional<int64_t> pad_token;
  };

  // A linear layer and an activation, on the first token.
  struct Pooler {
    std::string dense;
    std::string_view activation;
  };

  Embeddings embeddings;
  LayerStack layers;
  // What gives a bare model's `pooler_output`, if the record has its weights.
  std::optional<Pooler> pooler;
  // The classifier of whole texts is this pooler, then the linear layer `classifier`.
  Pooler classifier_pooler;
  std::string_view classifier = "classifier";
};

// Reads the architecture's own keys of the checkpoint's config, and ignores its harmless ones.
using DescribeEncoder = absl::StatusOr<Encoder> (*)(const Checkpoint&);

// Returns a few words for the model.
absl::StatusOr<std::string> WriteEncoder(DescribeEncoder describe, const Checkpoint& saved,
                                         ManifestWriter& writer);

// What to register for an encoder.
template <DescribeEncoder kDescribe>
Architecture EncoderArchitecture(std::string_view model_type) {
  return {model_type, [](const Checkpoint& checkpoint, ManifestWriter& writer) {
            return WriteEncoder(kDescribe, checkpoint, writer);
          }};
}

}  // namespace kiln
