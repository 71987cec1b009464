#include "core/importer/hugging_face/encoder.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/pooling.h"
#include "core/importer/hugging_face/sentence_transformers.h"
#include "core/importer/hugging_face/text.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

class EncoderWriter {
 public:
  EncoderWriter(const Encoder& encoder, const Checkpoint& checkpoint, ManifestWriter& writer)
      : encoder_(encoder),
        checkpoint_(checkpoint),
        writer_(writer),
        norm_(encoder.layers.norm_op) {}

  // Complete once the head is written.
  const TextGraph& graph() const { return graph_; }

  void WriteInputs(const SentenceModel& sentence) {
    const Encoder::Embeddings& tables = encoder_.embeddings;
    graph_.positions = checkpoint_.Rows(tables.positions) - FirstPosition();
    writer_.Comment(
        absl::StrCat("What the model's tokenizer gives, for up to ", graph_.positions, " tokens."));
    TokenInput("input_ids");
    TokenInput("attention_mask");
    if (tables.types.empty() || tables.one_type) {
      writer_.IgnoreInput("token_type_ids");
    } else {
      TokenInput("token_type_ids", R"(like: "input_ids" zeros: true)");
    }
    if (!sentence.pooling || !LeavesOutPrompt(*sentence.pooling)) return;
    writer_.Comment("attention_mask, with 0 for the tokens of the prompt and those before it.");
    TokenInput("pooling_mask", R"(like: "attention_mask")");
  }

  void WriteEmbeddings() {
    const Encoder::Embeddings& tables = encoder_.embeddings;
    writer_.Section("Embeddings");
    writer_.Add({"words", tables.words, "embedding {}"});
    if (tables.one_type) {
      writer_.Add({"", tables.types + ".weight", "add {}"});
    } else if (!tables.types.empty()) {
      writer_.Add({"", tables.types, "embedding {}", {{"x", "token_type_ids"}}});
      writer_.Add({"", "", "add {}", {{"other", "words"}}});
    }
    const std::string tokens = writer_.Latest("typed");
    const std::string counting = tables.pad_token ? absl::StrCat("start: ", FirstPosition(),
                                                                 " pad_token: ", *tables.pad_token)
                                                  : "";
    writer_.Add({"", "", OpText("positions", {counting}), {{"x", "input_ids"}}});
    writer_.Add({"", tables.positions, "embedding {}"});
    writer_.Add({"", "", "add {}", {{"other", tokens}}});
    writer_.Add({"embeddings", tables.norm, norm_});
  }

  // The head of the class that the config names. Returns a few words for it, as the next three do.
  absl::StatusOr<std::string> WriteHead() {
    const std::string name = ClassName(checkpoint_.config);
    if (name.ends_with("ForSequenceClassification")) return WriteSequenceClassifier();
    if (name.ends_with("ForTokenClassification")) {
      writer_.Section("The classifier of each token");
      WriteClassifier("classifier", TextGraph::Head::kTokenClasses);
      return "a classifier of tokens";
    }
    if (name.ends_with("ForQuestionAnswering")) {
      WriteAnswerSpan();
      return "a head that finds answers";
    }
    if (name.ends_with("ForMaskedLM") || name.ends_with("ForPreTraining")) {
      writer_.Comment("As with transformers' AutoModel, the pretraining head is not used.");
      return WriteNoHead();
    }
    if (name.empty() || (name.ends_with("Model") && !absl::StrContains(name, "Head"))) {
      return WriteNoHead();
    }
    return checkpoint_.config.Refuse("the head of " + Quoted(name));
  }

  std::string WriteSequenceClassifier() {
    writer_.Section("The classifier, which reads the first token");
    WritePooler(encoder_.classifier_pooler);
    WriteClassifier(encoder_.classifier, TextGraph::Head::kSequenceClasses);
    return "a classifier";
  }

  absl::StatusOr<std::string> WriteEmbedding(const SentenceModel& sentence) {
    graph_.head = TextGraph::Head::kEmbedding;
    return WriteSentenceEmbedding(checkpoint_, sentence, writer_);
  }

  std::string WriteNoHead() {
    writer_.Output("last_hidden_state");
    if (encoder_.pooler && checkpoint_.Holds(encoder_.pooler->dense)) {
      writer_.Section("The pooler, which reads the first token");
      WritePooler(*encoder_.pooler);
      writer_.Output("pooler_output");
    }
    return "no head";
  }

 private:
  int64_t FirstPosition() const { return encoder_.embeddings.pad_token.value_or(-1) + 1; }

  void TokenInput(std::string_view name, std::string_view fallback = "") {
    writer_.Input(name, DType::kInt64, {{-1, "batch"}, {-1, "length"}}, fallback);
  }

  void WriteClassifier(std::string_view path, TextGraph::Head head) {
    graph_.head = head;
    graph_.classes = checkpoint_.Rows(path);
    writer_.Add({"", std::string(path), "linear {}"});
    WriteLogits(checkpoint_.config, writer_);
  }

  // transformers' heads read position 0 even if it is padding, unlike CLS pooling.
  void WritePooler(const Encoder::Pooler& pooler) {
    writer_.Add({.op = "slice { dim: 1 end: 1 }"});
    writer_.Add({.op = "squeeze { dim: 1 }"});
    writer_.Add({"", pooler.dense, "linear {}"});
    writer_.Add({.op = std::string(pooler.activation)});
  }

  void WriteAnswerSpan() {
    graph_.head = TextGraph::Head::kAnswerSpan;
    writer_.Section("Each token's scores as the start and as the end of the answer");
    writer_.Add({"span", "qa_outputs", "linear {}"});
    for (const auto& [range, name] :
         {std::pair{"end: 1", "start_logits"}, std::pair{"start: 1", "end_logits"}}) {
      writer_.Add({"", "", OpText("slice", {"dim: 2", range}), {{"x", "span"}}});
      writer_.Add({.op = "squeeze { dim: 2 }"});
      writer_.Output(name);
    }
  }

  const Encoder& encoder_;
  const Checkpoint& checkpoint_;
  ManifestWriter& writer_;
  const std::string norm_;
  TextGraph graph_;
};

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
  ABSL_ASSIGN_OR_RETURN(const std::string min_float, MinFloat(config, sentence.attention));
  ABSL_RETURN_IF_ERROR(config.RefuseUnknown());

  // The hidden states are the embeddings, and then each layer's output.
  const int64_t states = encoder.layers.count + 1;
  const int64_t layers = sentence.hidden_state + (sentence.hidden_state < 0 ? states : 0);
  if (layers < 0 || layers >= states) {
    return absl::InvalidArgumentError(absl::StrCat(
        Printable(saved.folder.native()), ": method_output_name asks for hidden state ",
        sentence.hidden_state, ", but the model has ", states));
  }

  EncoderWriter parts(encoder, checkpoint, writer);
  parts.WriteInputs(sentence);
  parts.WriteEmbeddings();
  encoder.layers.count = layers;
  encoder.layers.mask = "attention_mask";
  encoder.layers.attention.attributes.push_back(min_float);
  WriteLayers(encoder.layers, checkpoint, writer);
  // sentence-transformers chooses the head itself, whatever class the config names.
  ABSL_ASSIGN_OR_RETURN(const std::string head, !modules           ? parts.WriteHead()
                                                : sentence.pooling ? parts.WriteEmbedding(sentence)
                                                : sentence.classifies
                                                    ? parts.WriteSequenceClassifier()
                                                    : parts.WriteNoHead());
  WriteTextModel(checkpoint, sentence, parts.graph(), writer);
  return absl::StrCat(config.Text("model_type"), " with ", layers,
                      layers == 1 ? " layer" : " layers", " and ", head);
}

}  // namespace kiln
