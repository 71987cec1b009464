#include "core/importer/hugging_face/text/token_embeddings.h"

#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/layers.h"

namespace kiln {
namespace {

// The value that is `attention_mask` as [batch, length, 1].
constexpr char kMaskColumn[] = "mask_column";

int64_t FirstPosition(const TokenEmbeddings& embeddings) {
  return embeddings.pad_token.value_or(-1) + 1;
}

void WriteTextInputs(const TokenEmbeddings& embeddings, const Checkpoint& checkpoint,
                     ManifestWriter& writer) {
  writer.Comment(absl::StrCat("What the model's tokenizer gives, ",
                              embeddings.positions.empty() ? "usually " : "", "for up to ",
                              MostTokens(embeddings, checkpoint), " tokens."));
  WriteTokenInput("input_ids", "", writer);
  WriteTokenInput("attention_mask", "", writer);
  if (embeddings.types.empty() || embeddings.one_type) {
    writer.IgnoreInput("token_type_ids");
  } else {
    WriteTokenInput("token_type_ids", R"(like: "input_ids" zeros: true)", writer);
  }
}

void AddPositions(const TokenEmbeddings& embeddings, ManifestWriter& writer) {
  const std::string tokens = writer.Latest("typed");
  const std::string counting = embeddings.pad_token
                                   ? absl::StrCat("start: ", FirstPosition(embeddings),
                                                  " pad_token: ", *embeddings.pad_token)
                                   : "";
  writer.Add({"", "", OpText("positions", {counting}), {{"x", "input_ids"}}});
  writer.Add({"", embeddings.positions, "embedding {}"});
  writer.Add({"", "", "add {}", {{"other", tokens}}});
}

}  // namespace

int64_t MostTokens(const TokenEmbeddings& embeddings, const Checkpoint& checkpoint) {
  return embeddings.positions.empty()
             ? embeddings.usual_length
             : checkpoint.Rows(embeddings.positions) - FirstPosition(embeddings);
}

void WriteTokenInput(std::string_view name, std::string_view fallback, ManifestWriter& writer) {
  writer.Input(name, DType::kInt64, {{-1, "batch"}, {-1, "length"}}, fallback);
}

void WriteTokenEmbeddings(const TokenEmbeddings& embeddings, std::string_view norm_op,
                          const Checkpoint& checkpoint, ManifestWriter& writer) {
  WriteTextInputs(embeddings, checkpoint, writer);
  writer.Section("Embeddings");
  if (embeddings.zero_padding) {
    writer.Add({kMaskColumn, "", "unsqueeze { dim: 2 }", {{"x", "attention_mask"}}});
  }
  // The module may hold more: a bias if it is a tied decoder, or what training left in it.
  writer.Add({"words", embeddings.words + ".weight", "embedding {}", {{"x", "input_ids"}}});
  if (embeddings.one_type) {
    writer.Add({"", embeddings.types + ".weight", "add {}"});
  } else if (!embeddings.types.empty()) {
    writer.Add({"", embeddings.types, "embedding {}", {{"x", "token_type_ids"}}});
    writer.Add({"", "", "add {}", {{"other", "words"}}});
  }
  if (!embeddings.positions.empty()) AddPositions(embeddings, writer);
  if (!embeddings.early_projection.empty()) {
    writer.Add({"", embeddings.early_projection, LinearOp(/*bias=*/false)});
  }
  if (!embeddings.norm.empty()) writer.Add({"", embeddings.norm, std::string(norm_op)});
  if (!embeddings.late_projection.empty()) writer.Add({"", embeddings.late_projection, LinearOp()});
  if (embeddings.zero_padding) WriteZeroPadding(writer);
  writer.Latest("embeddings");
}

void WriteZeroPadding(ManifestWriter& writer) {
  writer.Add({"", "", "mul {}", {{"other", kMaskColumn}}});
}

}  // namespace kiln
