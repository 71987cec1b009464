// The encoders that differ from BERT in little but their names.

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/draft/hugging_face/registry.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

struct EncoderNames {
  // Keys of the config.
  std::string_view layer_count, head_count, activation;
  // The path of the layers, and paths in one of them.
  std::string_view layers, query, key, value, projection, attention_norm, inner, outer, outer_norm;
};

constexpr EncoderNames kBertNames = {
    .layer_count = "num_hidden_layers",
    .head_count = "num_attention_heads",
    .activation = "hidden_act",
    .layers = "encoder.layer",
    .query = "attention.self.query",
    .key = "attention.self.key",
    .value = "attention.self.value",
    .projection = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .inner = "intermediate.dense",
    .outer = "output.dense",
    .outer_norm = "output.LayerNorm",
};

constexpr EncoderNames kDistilBertNames = {
    .layer_count = "n_layers",
    .head_count = "n_heads",
    .activation = "activation",
    .layers = "transformer.layer",
    .query = "attention.q_lin",
    .key = "attention.k_lin",
    .value = "attention.v_lin",
    .projection = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .inner = "ffn.lin1",
    .outer = "ffn.lin2",
    .outer_norm = "output_layer_norm",
};

class EncoderWriter {
 public:
  EncoderWriter(const Checkpoint& checkpoint, ManifestWriter& writer)
      : checkpoint_(checkpoint),
        config_(checkpoint.config),
        writer_(writer),
        type_(config_.Text("model_type")),
        distilled_(type_ == "distilbert"),
        roberta_(!distilled_ && type_ != "bert"),
        names_(distilled_ ? kDistilBertNames : kBertNames) {
    // A model with a head keeps its encoder under a prefix.
    const std::string prefix = roberta_ ? "roberta" : type_;
    if (checkpoint.Holds(prefix)) prefix_ = prefix;
    const double epsilon = distilled_ ? 1e-12 : config_.Number("layer_norm_eps", 1e-12);
    norm_ = OpText("layer_norm", {absl::StrCat("epsilon: ", epsilon)});
  }

  absl::StatusOr<std::string> Write() {
    ABSL_RETURN_IF_ERROR(config_.RefuseAny({"is_decoder", "add_cross_attention", "pruned_heads"}));
    if (const std::string kind = config_.Text("position_embedding_type", "absolute");
        kind != "absolute") {
      return config_.Refuse("the position_embedding_type " + Quoted(kind));
    }
    ABSL_ASSIGN_OR_RETURN(activation_, ActivationOp(config_, names_.activation, "gelu"));
    WriteEmbeddings();
    const int64_t layers = config_.Count(names_.layer_count, distilled_ ? 6 : 12);
    for (int64_t index = 0; index < layers; ++index) {
      const std::string path = Path(absl::StrCat(names_.layers, ".", index));
      WriteLayer(index, path);
      if (!checkpoint_.Holds(path)) break;  // The caller reports it.
    }
    ABSL_ASSIGN_OR_RETURN(std::string head, WritePooling(checkpoint_, writer_));
    if (head.empty()) {
      ABSL_ASSIGN_OR_RETURN(head, WriteHead());
    }
    return absl::StrCat(type_, " with ", layers, layers == 1 ? " layer" : " layers", " and ", head);
  }

 private:
  std::string Path(std::string_view path) const { return JoinPath(prefix_, path); }

  int64_t Rows(std::string_view path) const {
    const RecordTensor* table = checkpoint_.record.Find(Path(path));
    return table == nullptr || table->tensor.shape().empty() ? 0 : table->tensor.shape()[0];
  }

  void TokenInput(std::string_view name) {
    writer_.Input(name, DType::kInt64, {{-1, "batch"}, {-1, "length"}});
  }

  void WriteEmbeddings() {
    // RoBERTa counts positions from after its padding token, and its tokenizer gives no types.
    const int64_t pad = roberta_ ? config_.Count("pad_token_id", 1) : -1;
    const bool one_type = roberta_ && Rows("embeddings.token_type_embeddings.weight") == 1;
    writer_.Comment(absl::StrCat("What the model's tokenizer gives, for up to ",
                                 Rows("embeddings.position_embeddings.weight") - (pad + 1),
                                 " tokens."));
    TokenInput("input_ids");
    TokenInput("attention_mask");
    if (!distilled_ && !one_type) TokenInput("token_type_ids");

    writer_.Section("Embeddings");
    writer_.Add({"words", Path("embeddings.word_embeddings"), "embedding {}"});
    const std::string types = Path("embeddings.token_type_embeddings");
    if (one_type) {
      writer_.Add({"typed", types + ".weight", "add {}"});
    } else if (!distilled_) {
      writer_.Add({"", types, "embedding {}", {{"x", "token_type_ids"}}});
      writer_.Add({"typed", "", "add {}", {{"other", "words"}}});
    }
    const std::string counting =
        roberta_ ? absl::StrCat("start: ", pad + 1, " pad_token: ", pad) : "";
    writer_.Add({"", "", OpText("positions", {counting}), {{"x", "input_ids"}}});
    writer_.Add({"", Path("embeddings.position_embeddings"), "embedding {}"});
    writer_.Add({"", "", "add {}", {{"other", distilled_ ? "words" : "typed"}}});
    writer_.Add({"embeddings", Path("embeddings.LayerNorm"), norm_});
  }

  void WriteLayer(int64_t index, const std::string& path) {
    const std::string x = writer_.Latest("tokens");
    const std::string layer = absl::StrCat("layer", index);
    const auto at = [&](std::string_view part) { return JoinPath(path, part); };
    const std::string query = layer + ".query";
    const std::string key = layer + ".key";
    const std::string value = layer + ".value";
    const std::string attended = layer + ".attended";
    const std::string heads = absl::StrCat("n_heads: ", config_.Count(names_.head_count, 12));

    writer_.Section(absl::StrCat("Layer ", index));
    writer_.Add({query, at(names_.query), "linear {}", {{"x", x}}});
    writer_.Add({key, at(names_.key), "linear {}", {{"x", x}}});
    writer_.Add({value, at(names_.value), "linear {}", {{"x", x}}});
    writer_.Add(
        {.op = OpText("attention", {heads}),
         .inputs = {
             {"query", query}, {"key", key}, {"value", value}, {"mask_keep", "attention_mask"}}});
    writer_.Add({"", at(names_.projection), "linear {}"});
    writer_.Add({"", "", "add {}", {{"other", x}}});
    writer_.Add({attended, at(names_.attention_norm), norm_});
    writer_.Add({"", at(names_.inner), "linear {}"});
    writer_.Add({.op = activation_});
    writer_.Add({"", at(names_.outer), "linear {}"});
    writer_.Add({"", "", "add {}", {{"other", attended}}});
    writer_.Add({layer, at(names_.outer_norm), norm_});
  }

  void WriteFirstToken(const std::string& dense, const std::string& activation) {
    writer_.Add({.op = "slice { dim: 1 end: 1 }"});
    writer_.Add({.op = "squeeze { dim: 1 }"});
    writer_.Add({"", dense, "linear {}"});
    writer_.Add({.op = activation});
  }

  void WriteSequenceClassifier() {
    writer_.Section("The classifier, which reads the first token");
    if (roberta_) {
      WriteFirstToken("classifier.dense", "tanh {}");
    } else if (distilled_) {
      WriteFirstToken("pre_classifier", "relu {}");
    } else {
      WriteFirstToken(Path("pooler.dense"), "tanh {}");
    }
    writer_.Add({"", roberta_ ? "classifier.out_proj" : "classifier", "linear {}"});
    WriteLogits(config_, writer_);
  }

  void WriteAnswerSpan() {
    writer_.Section("Each token's scores as the start and as the end of the answer");
    writer_.Add({"span", "qa_outputs", "linear {}"});
    for (const auto& [range, name] :
         {std::pair{"end: 1", "start_logits"}, std::pair{"start: 1", "end_logits"}}) {
      writer_.Add({"", "", OpText("slice", {"dim: 2", range}), {{"x", "span"}}});
      writer_.Add({.op = "squeeze { dim: 2 }"});
      writer_.Output(name);
    }
  }

  absl::StatusOr<std::string> WriteHead() {
    const std::string name = checkpoint_.ClassName();
    if (name.ends_with("ForSequenceClassification")) {
      WriteSequenceClassifier();
      return "a classifier";
    }
    if (name.ends_with("ForTokenClassification")) {
      writer_.Section("The classifier of each token");
      writer_.Add({"", "classifier", "linear {}"});
      WriteLogits(config_, writer_);
      return "a classifier of tokens";
    }
    if (name.ends_with("ForQuestionAnswering")) {
      WriteAnswerSpan();
      return "a head that finds answers";
    }
    const bool pretraining = name.ends_with("ForMaskedLM") || name.ends_with("ForPreTraining");
    const bool bare = name.empty() || (name.ends_with("Model") && !absl::StrContains(name, "Head"));
    if (!pretraining && !bare) return config_.Refuse("the head of " + Quoted(name));
    if (pretraining) {
      writer_.Comment("As with transformers' AutoModel, the pretraining head is not used.");
    }
    writer_.Output("last_hidden_state");
    if (checkpoint_.Holds(Path("pooler.dense"))) {
      writer_.Section("The pooler, which reads the first token");
      WriteFirstToken(Path("pooler.dense"), "tanh {}");
      writer_.Output("pooler_output");
    }
    return "no head";
  }

  const Checkpoint& checkpoint_;
  const Config& config_;
  ManifestWriter& writer_;
  const std::string type_;
  const bool distilled_;
  const bool roberta_;
  const EncoderNames& names_;
  std::string prefix_;
  std::string norm_;
  std::string activation_;
};

}  // namespace

absl::StatusOr<std::string> WriteEncoder(const Checkpoint& checkpoint, ManifestWriter& writer) {
  return EncoderWriter(checkpoint, writer).Write();
}

}  // namespace kiln
