// The ends of transformers' models of images: a classifier, or an embedding. Thread-safe.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/image/image_model.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// Refuses a folder of sentence-transformers.
absl::Status RefuseModules(const Checkpoint& checkpoint);

// Checks the config's common keys, and returns whether its class is FAMILYForImageClassification
// and not FAMILYModel. Any other is refused. So are modules, unless the bare model `reads_modules`.
absl::StatusOr<bool> ClassifiesImages(const Checkpoint& checkpoint, std::string_view family,
                                      bool reads_modules = false);

// These two continue from the latest node, whose value is [batch, width], and write the manifest's
// `image` too. Each returns a few words for the head.

// The linear layer at `path` gives the output `logits`.
std::string WriteImageClassifier(const Checkpoint& checkpoint, const PixelInput& input,
                                 std::string_view path, ManifestWriter& writer);

// The value becomes the output `image_embedding`, in a signature of its own, so that it can skip
// the work that only other outputs need. A request gets the outputs `usual` by default.
std::string WriteImageEmbedding(const Checkpoint& checkpoint, const PixelInput& input,
                                const std::vector<std::string>& usual, ManifestWriter& writer);

}  // namespace kiln
