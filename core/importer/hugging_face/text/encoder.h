// A transformer of text. An architecture describes it, and WriteEncoder() writes it with the head
// or the pooling that its folder asks for. Thread-safe.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/layers.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/hugging_face/text/heads.h"
#include "core/importer/hugging_face/text/token_embeddings.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

struct Encoder {
  TokenEmbeddings embeddings;
  // Its `norm_op` serves the embeddings and the heads too. WriteEncoder() adds the mask.
  LayerStack layers;
  TextHeads heads;
  // Whether transformers has only its eager attention for the model.
  bool eager = false;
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
