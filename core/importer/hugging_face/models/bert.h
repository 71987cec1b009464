// BERT's description, which other architectures start from. Thread-safe.

#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/text/encoder.h"

namespace kiln {

// What an architecture's config has, if its file does not say.
struct BertDefaults {
  int64_t layers = 12;
  int64_t heads = 12;
  double norm_epsilon = 1e-12;
};

// `base` is the path of the encoder in a model that has a head.
absl::StatusOr<Encoder> DescribeLikeBert(const Checkpoint& checkpoint, std::string_view base,
                                         const BertDefaults& defaults = {});

}  // namespace kiln
