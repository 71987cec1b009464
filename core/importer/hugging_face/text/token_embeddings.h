// The start of a model of text: its inputs, and a vector for each token. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/importer/hugging_face/registry.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// The paths of the tables whose rows are added, and of the layers after them. An empty path means
// that the model lacks that part.
struct TokenEmbeddings {
  std::string words;
  std::string positions;
  std::string types;
  // A linear layer with no bias before the norm, and one with a bias after it.
  std::string early_projection;
  std::string norm;
  std::string late_projection;
  // Whether every token has the one type in `types`, so that the caller gives none.
  bool one_type = false;
  // If set, positions count from this token's id plus 1, and pass over that token.
  std::optional<int64_t> pad_token;
  // Without `positions`: the length that the model was made for.
  int64_t usual_length = 0;
  // Whether the vectors of padding are 0.
  bool zero_padding = false;
};

// How many tokens the model has positions for, or else its usual length.
int64_t MostTokens(const TokenEmbeddings& embeddings, const Checkpoint& checkpoint);

// An INT64 input [batch, length]. `fallback` is as in ManifestWriter::Input().
void WriteTokenInput(std::string_view name, std::string_view fallback, ManifestWriter& writer);

// Writes the inputs `input_ids`, `attention_mask` and `token_type_ids`, and the first nodes.
void WriteTokenEmbeddings(const TokenEmbeddings& embeddings, std::string_view norm_op,
                          const Checkpoint& checkpoint, ManifestWriter& writer);

// Zeroes the latest node's vectors of padding, in a model whose embeddings have `zero_padding`.
void WriteZeroPadding(ManifestWriter& writer);

}  // namespace kiln
