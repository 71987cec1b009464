#include "core/importer/hugging_face/text/heads.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/layers.h"
#include "core/importer/hugging_face/text/pooling.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {

bool TiesWords(const Config& config) {
  return config.Json("tie_word_embeddings").empty() || config.IsSet("tie_word_embeddings");
}

HeadWriter::HeadWriter(const TextHeads& heads, std::string words, std::string norm_op,
                       const Checkpoint& checkpoint, ManifestWriter& writer)
    : heads_(heads),
      words_(std::move(words)),
      norm_op_(std::move(norm_op)),
      checkpoint_(checkpoint),
      writer_(writer),
      tokens_(writer.Latest("tokens")) {}

absl::StatusOr<std::string> HeadWriter::WriteForClass() {
  const std::string name = ClassName(checkpoint_.config);
  if (name.ends_with("ForSequenceClassification")) return WriteSequenceClassifier();
  if (name.ends_with("ForTokenClassification")) {
    writer_.Section("The classifier of each token");
    WriteClassifier(heads_.tokens, tokens_, TextGraph::Head::kTokenClasses);
    return "a classifier of tokens";
  }
  if (name.ends_with("ForQuestionAnswering")) {
    WriteAnswerSpan();
    return "a head that finds answers";
  }
  const bool pretrains = name.ends_with("ForMaskedLM") || name.ends_with(heads_.pretraining);
  const bool bare = name.empty() || (name.ends_with("Model") && !absl::StrContains(name, "Head"));
  if (!pretrains && !bare) return checkpoint_.config.Refuse("the head of " + Quoted(name));
  const std::optional<Decoder> decoder = pretrains ? FindDecoder() : std::nullopt;
  if (pretrains && !decoder) {
    writer_.Comment("As with transformers' AutoModel, the pretraining head is not used.");
  }
  const std::vector<std::string> outputs = WriteBareOutputs();
  if (!decoder) return "no head";
  ABSL_RETURN_IF_ERROR(WriteSparseOutputs(*decoder, SentenceModel()));
  writer_.Signature(outputs);
  for (const char* output : {"logits", "sparse_embedding"}) writer_.Signature({output});
  return "a masked-language head";
}

absl::StatusOr<std::string> HeadWriter::WriteForModules(const SentenceModel& sentence) {
  if (sentence.classifies) return WriteSequenceClassifier();
  if (!sentence.pooling && !sentence.splade) {
    WriteBareOutputs();
    return "no head";
  }
  std::string summary = "SPLADE's pooling";
  if (sentence.pooling) {
    graph_.head = TextGraph::Head::kEmbedding;
    ABSL_ASSIGN_OR_RETURN(summary, WriteSentenceEmbedding(checkpoint_, sentence, writer_));
    writer_.Signature({"sentence_embedding"});
  } else if (const std::optional<Decoder> decoder = FindDecoder()) {
    ABSL_RETURN_IF_ERROR(WriteSparseOutputs(*decoder, sentence));
    for (const char* output : {"sparse_embedding", "logits"}) writer_.Signature({output});
  } else {
    return Invalid(Printable(checkpoint_.folder.native()),
                   ": SpladePooling needs the weights of a masked-language head, but the record "
                   "lacks them");
  }
  graph_.token_vectors = true;
  writer_.Output("last_hidden_state", tokens_);
  writer_.Signature({"last_hidden_state"});
  return summary;
}

std::optional<HeadWriter::Decoder> HeadWriter::FindDecoder() const {
  if (!heads_.words) return std::nullopt;
  const TextHead& head = *heads_.words;
  const auto own_or = [&](std::string_view tensor, const std::string& tied) {
    const std::string own = JoinPath(head.output, tensor);
    return !head.output.empty() && checkpoint_.Holds(own) ? own : tied;
  };
  const bool ties = head.output.empty() || TiesWords(checkpoint_.config);
  Decoder decoder = {own_or("weight", ties ? words_ + ".weight" : ""),
                     head.output_bias ? own_or("bias", heads_.word_bias) : ""};
  const auto holds = [&](const std::string& path) {
    return !path.empty() && checkpoint_.Holds(path);
  };
  if (!holds(head.dense) || !holds(head.norm) || !holds(decoder.weight)) return std::nullopt;
  if (head.output_bias && !holds(decoder.bias)) return std::nullopt;
  return decoder;
}

void HeadWriter::WriteLayersOf(const TextHead& head, const std::string& x) {
  if (head.dense.empty()) {
    writer_.Add({"", head.output, LinearOp(head.output_bias), {{"x", x}}});
    return;
  }
  writer_.Add({"", head.dense, LinearOp(head.dense_bias), {{"x", x}}});
  writer_.Chain(head.activation);
  if (!head.norm.empty()) writer_.Add({"", head.norm, norm_op_});
  if (!head.output.empty()) writer_.Add({"", head.output, LinearOp(head.output_bias)});
}

std::string HeadWriter::WriteSummary(TextHeads::Summary summary) {
  if (summary == TextHeads::Summary::kFirst) {
    // transformers' heads read position 0 even if it is padding, unlike CLS pooling.
    writer_.Add({"", "", "slice { dim: 1 end: 1 }", {{"x", tokens_}}});
    writer_.Add({.op = "squeeze { dim: 1 }"});
    return writer_.Latest("first_token");
  }
  const bool last = summary == TextHeads::Summary::kLast;
  ManifestWriter::Node pool = {
      .op = OpText(last ? "last_dim" : "mean_dim", {"dim: 1 keep_dim: false"}),
      .inputs = {{"x", tokens_}, {"mask_keep", "attention_mask"}}};
  if (last && heads_.pad_token) {
    writer_.Comment(
        "It passes over the pad token, even where that is not masked, unless it is first.");
    writer_.Add({"", "", "positions { pad_token: 0 }", {{"x", "attention_mask"}}});
    writer_.Add({"is_first", "", "equal { scalar: 0 }"});
    const std::string pad = absl::StrCat("scalar: ", *heads_.pad_token);
    writer_.Add({"", "", OpText("not_equal", {pad}), {{"x", "input_ids"}}});
    writer_.Add({"readable", "", "bool_or {}", {{"other", "is_first"}}});
    pool.inputs.emplace_back("mask_pool", "readable");
  }
  writer_.Add(std::move(pool));
  return writer_.Latest(last ? "last_token" : "mean_token");
}

void HeadWriter::WriteClassifier(const TextHead& head, const std::string& x, TextGraph::Head kind) {
  graph_.head = kind;
  graph_.classes = checkpoint_.Rows(head.output);
  WriteLayersOf(head, x);
  WriteLogits(checkpoint_.config, writer_);
}

std::string HeadWriter::WriteSequenceClassifier() {
  constexpr std::string_view kReads[] = {"the first token", "the mean of the tokens",
                                         "the last token"};
  writer_.Section(
      absl::StrCat("The classifier, which reads ", kReads[static_cast<int>(heads_.summary)]));
  WriteClassifier(heads_.sequence, WriteSummary(heads_.summary), TextGraph::Head::kSequenceClasses);
  return "a classifier";
}

void HeadWriter::WriteAnswerSpan() {
  graph_.head = TextGraph::Head::kAnswerSpan;
  writer_.Section("Each token's scores as the start and as the end of the answer");
  WriteLayersOf(heads_.answers, tokens_);
  const std::string span = writer_.Latest("span");
  for (const auto& [range, name] :
       {std::pair{"end: 1", "start_logits"}, std::pair{"start: 1", "end_logits"}}) {
    writer_.Add({"", "", OpText("slice", {"dim: 2", range}), {{"x", span}}});
    writer_.Add({.op = "squeeze { dim: 2 }"});
    writer_.Output(name);
  }
}

std::vector<std::string> HeadWriter::WriteBareOutputs() {
  graph_.token_vectors = true;
  writer_.Output("last_hidden_state", tokens_);
  if (!heads_.pooler || !checkpoint_.Holds(heads_.pooler->dense)) return {"last_hidden_state"};
  writer_.Section("The pooler, which reads the first token");
  WriteLayersOf(*heads_.pooler, WriteSummary(TextHeads::Summary::kFirst));
  writer_.Output("pooler_output");
  return {"last_hidden_state", "pooler_output"};
}

absl::Status HeadWriter::WriteSparseOutputs(const Decoder& decoder, const SentenceModel& sentence) {
  graph_.head = TextGraph::Head::kSparseEmbedding;
  writer_.Section("The masked-language head, which scores each word for each token");
  ManifestWriter::Node decode = {.op = LinearOp(!decoder.bias.empty())};
  for (const auto& [port, path] :
       {std::pair{"weight", decoder.weight}, std::pair{"bias", decoder.bias}}) {
    if (path.empty()) continue;
    writer_.Add({JoinPath("decoder", port), path, "constant {}"});
    decode.inputs.emplace_back(port, JoinPath("decoder", port));
  }
  TextHead transform = *heads_.words;
  transform.output.clear();
  WriteLayersOf(transform, tokens_);
  writer_.Add(std::move(decode));
  writer_.Output("logits");

  ABSL_RETURN_IF_ERROR(WriteSplade(sentence.splade.value_or(Config()), writer_));
  if (const int64_t kept = sentence.max_active_dims.value_or(0);
      kept > 0 && kept < checkpoint_.Rows(words_)) {
    WriteLargest(kept, writer_);
  }
  writer_.Output("sparse_embedding");
  return absl::OkStatus();
}

}  // namespace kiln
