#include "core/importer/hugging_face/text/encoder.h"

#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/text/pooling.h"
#include "core/importer/hugging_face/text/sentence_transformers.h"
#include "core/importer/hugging_face/text/text_model.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

// Ends the stack at an index of transformers' `hidden_states`, which are the embeddings and then
// each layer's output.
absl::Status EndAtHiddenState(int64_t index, const Checkpoint& checkpoint, LayerStack& layers) {
  const int64_t states = layers.count + 1;
  const int64_t count = index + (index < 0 ? states : 0);
  if (count < 0 || count >= states) {
    return Invalid(Printable(checkpoint.folder.native()),
                   ": method_output_name asks for hidden state ", index, ", but the model has ",
                   states);
  }
  if (count < layers.count || checkpoint.config.Json("tie_last_hidden_states") == "false") {
    layers.final_norm.clear();
  }
  layers.count = count;
  return absl::OkStatus();
}

// The rows decide which distances share one, so a shorter table would give other numbers.
absl::Status CheckRelativeRows(const LayerStack::Relative& relative, const Checkpoint& checkpoint) {
  const int64_t rows = relative.table.empty() ? 0 : checkpoint.Rows(relative.table);
  if (rows == 0 || rows >= relative.rows) return absl::OkStatus();
  return Invalid(Printable(checkpoint.folder.native()), ": the model reads ", relative.rows,
                 " rows of ", Quoted(relative.table), ", but it has ", rows);
}

// Of two tied tensors, a record may have either.
void FindTiedWords(const Checkpoint& checkpoint, Encoder& encoder) {
  const std::optional<TextHead>& head = encoder.heads.words;
  std::string& words = encoder.embeddings.words;
  if (head && !checkpoint.Holds(words) && TiesWords(checkpoint.config) &&
      checkpoint.Rows(head->output) > 0) {
    words = head->output;
  }
}

}  // namespace

absl::StatusOr<std::string> WriteEncoder(DescribeEncoder describe, const Checkpoint& saved,
                                         ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<SentenceModel> modules, ReadSentenceModel(saved));
  const SentenceModel sentence = modules.value_or(SentenceModel());
  Checkpoint checkpoint = saved;
  checkpoint.config = saved.config.OverriddenBy(sentence.overrides);
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(CheckTransformersKeys(config));
  ABSL_ASSIGN_OR_RETURN(Encoder encoder, describe(checkpoint));
  LayerStack& layers = encoder.layers;
  layers.mask = "attention_mask";
  ABSL_ASSIGN_OR_RETURN(layers.attention.attributes.emplace_back(),
                        MinFloat(config, encoder.eager ? "eager" : sentence.attention));
  ABSL_RETURN_IF_ERROR(config.RefuseUnknown());
  ABSL_RETURN_IF_ERROR(CheckRelativeRows(layers.relative, checkpoint));
  if (sentence.hidden_state) {
    ABSL_RETURN_IF_ERROR(EndAtHiddenState(*sentence.hidden_state, checkpoint, layers));
  }
  FindTiedWords(checkpoint, encoder);

  WriteTokenEmbeddings(encoder.embeddings, layers.norm_op, checkpoint, writer);
  if (sentence.pooling && LeavesOutPrompt(*sentence.pooling)) {
    writer.Comment("attention_mask, with 0 for the tokens of the prompt and those before it.");
    WriteTokenInput("pooling_mask", R"(like: "attention_mask")", writer);
  }
  WriteLayers(layers, checkpoint, writer);
  HeadWriter heads(encoder.heads, encoder.embeddings.words, layers.norm_op, checkpoint, writer);
  ABSL_ASSIGN_OR_RETURN(const std::string head,
                        modules ? heads.WriteForModules(sentence) : heads.WriteForClass());

  TextGraph graph = heads.graph();
  graph.positions = MostTokens(encoder.embeddings, checkpoint);
  graph.runs_longer = encoder.embeddings.positions.empty();
  WriteTextModel(checkpoint, sentence, graph, writer);
  return absl::StrCat(config.Text("model_type"), " with ", layers.count,
                      layers.count == 1 ? " layer" : " layers", " and ", head);
}

}  // namespace kiln
