// The layers that a record's tensors probably belong to. Thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/record/record.h"

namespace kiln {

struct Layer {
  enum class Kind : uint8_t {
    kOther,  // A draft leaves it out.
    kEmbedding,
    kLinear,
    kConv1d,
    kConv2d,
    kConvTranspose1d,
    kLstm,
    kBiLstm,
    kAttention,
    kEncoder,
    kBatchNorm,
    kLayerNorm,
    kRmsNorm,
    kGroupNorm,
    kInstanceNorm,
  };

  bool is_norm() const { return kind >= Kind::kBatchNorm; }

  Kind kind = Kind::kOther;
  // What a manifest gives as its `weights`.
  std::string path;
  // Burn's name for it. With `doubtful`, all the names that fit its tensors.
  std::string name;
  bool doubtful = false;

  // The features or channels that it reads and gives. An embedding's `in` is its number of rows.
  int64_t in = 0;
  int64_t out = 0;
  // Of its first weight.
  Shape shape;
  bool bias = true;
  // A linear layer's weight is [out, in].
  bool transposed = false;
  bool doubtful_layout = false;
  // For a SwiGlu, which gives silu(this linear layer) * another: the other's `weights`.
  std::string outer_path;
  int64_t groups = 1;
  // An encoder's number of layers.
  int64_t depth = 0;
};

// In the order of the record's fields. Every float tensor belongs to one.
std::vector<Layer> FindLayers(const Record& record);

// The op for an activation that a field of the record is named for, such as "gelu". May be empty.
std::string FindActivation(const Record& record);

}  // namespace kiln
