#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/models/clip.h"
#include "core/importer/hugging_face/text/text_model.h"
#include "core/importer/hugging_face/text/token_embeddings.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

// Takes each text's first token that ends it or, if none does, its first token. Unless `masked`,
// that may be padding, as in transformers, so the batch must not be padded any further.
void WriteEndToken(int64_t end_token, bool masked, const std::string& name,
                   ManifestWriter& writer) {
  const auto add = [&](ManifestWriter::Node node) {
    if (masked) node.inputs.emplace_back("mask_keep", "attention_mask");
    writer.Add(std::move(node));
  };
  // The first configs gave this id by mistake. It stands for the highest id in the text.
  if (end_token == 2) {
    writer.Add({"", "", "cast { dtype: FP32 }", {{"x", "input_ids"}}});
    add({.op = "max_dim { dim: 1 }"});
    writer.Add({name, "", "equal {}", {{"other", "input_ids"}}});
  } else {
    writer.Add(
        {name, "", OpText("equal", {absl::StrCat("scalar: ", end_token)}), {{"x", "input_ids"}}});
  }
  add({.op = "first_dim { dim: 1 keep_dim: false }",
       .inputs = {{"x", "last_hidden_state"}, {"mask_pool", name}}});
}

absl::StatusOr<std::string> WriteClipTextModel(const Checkpoint& checkpoint,
                                               ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(const bool projects, IsProjectedClipTower(checkpoint, "CLIPTextModel"));
  const std::string pooled = projects ? "text_embeds" : "pooler_output";
  ABSL_RETURN_IF_ERROR(WriteClipText(checkpoint, checkpoint.config, projects, pooled, {}, writer));
  writer.Signature({"last_hidden_state", pooled});
  writer.Signature({"sentence_embedding"});
  return "clip's tower of text";
}

const Registration kClipText({.name = "clip_text_model", .write = WriteClipTextModel});

}  // namespace

absl::Status WriteClipText(const Checkpoint& checkpoint, const Config& tower, bool projects,
                           std::string_view pooled, const SentenceModel& sentence,
                           ManifestWriter& writer) {
  const std::string prefix = checkpoint.Prefix("text_model");
  ABSL_ASSIGN_OR_RETURN(LayerStack layers, DescribeClipLayers(tower, prefix, 8));
  ABSL_ASSIGN_OR_RETURN(layers.attention.attributes.emplace_back(), MinFloat(checkpoint.config));
  layers.attention.causal = true;
  layers.mask = "attention_mask";
  layers.name = "text.layer";

  const TokenEmbeddings embeddings = {
      .words = JoinPath(prefix, "embeddings.token_embedding"),
      .positions = JoinPath(prefix, "embeddings.position_embedding")};
  WriteTokenEmbeddings(embeddings, layers.norm_op, checkpoint, writer);
  WriteLayers(layers, checkpoint, writer);
  writer.Add({"last_hidden_state", JoinPath(prefix, "final_layer_norm"), layers.norm_op});
  writer.Output("last_hidden_state");
  for (const bool masked : {false, true}) {
    const std::string_view output = masked ? "sentence_embedding" : pooled;
    writer.Section(masked ? "The same, but never padding" : "The token that ends the text");
    WriteEndToken(tower.Count("eos_token_id", 49407), masked, JoinPath(output, "ends"), writer);
    if (projects) writer.Add({"", "text_projection", LinearOp(/*bias=*/false)});
    writer.Output(output);
  }
  const TextGraph graph = {.head = TextGraph::Head::kEmbedding,
                           .positions = MostTokens(embeddings, checkpoint),
                           .token_vectors = true};
  WriteTextModel(checkpoint, sentence, graph, writer);
  return absl::OkStatus();
}

}  // namespace kiln
