// What a model of text does with its last layer's tokens. An architecture describes its heads, and
// a HeadWriter writes the one that a folder asks for. Not thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/hugging_face/text/sentence_transformers.h"
#include "core/importer/hugging_face/text/text_model.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// A linear layer, an activation, a norm and another linear layer. Any of them may be empty.
struct TextHead {
  std::string dense;
  OpChain activation;
  std::string norm;
  std::string output;
  bool dense_bias = true;
  bool output_bias = true;
};

struct TextHeads {
  // What the classifier of whole texts reads.
  enum class Summary : uint8_t { kFirst, kMean, kLast };

  // What gives a bare model's `pooler_output`, if the record has its weights.
  std::optional<TextHead> pooler;
  TextHead sequence;
  TextHead tokens = {.output = "classifier"};
  TextHead answers = {.output = "qa_outputs"};
  // The masked-language head. If its `output` is empty, or is tied and was not saved, its weight is
  // the table of words, and its bias is the tensor `word_bias`.
  std::optional<TextHead> words;
  std::string word_bias;
  Summary summary = Summary::kFirst;
  // For kLast: a token that is passed over.
  std::optional<int64_t> pad_token;
  // How the name of the pretraining class ends. Only a masked-language head of it is used.
  std::string_view pretraining = "ForPreTraining";
};

// Whether a decoder that was not saved is the table of words, and the other way round.
bool TiesWords(const Config& config);

class HeadWriter {
 public:
  // It continues from the latest node. `words` is the path of the table of words. The references
  // must outlive it.
  HeadWriter(const TextHeads& heads, std::string words, std::string norm_op,
             const Checkpoint& checkpoint, ManifestWriter& writer);

  // Each of these writes a head with its outputs, and returns a few words for it.

  // That of the class that the config names.
  absl::StatusOr<std::string> WriteForClass();
  // That of sentence-transformers' modules, whatever class the config names.
  absl::StatusOr<std::string> WriteForModules(const SentenceModel& sentence);

  // What the head gives.
  const TextGraph& graph() const { return graph_; }

 private:
  // The paths of the decoder's tensors.
  struct Decoder {
    std::string weight;
    std::string bias;
  };

  // Nothing unless the record has all of the masked-language head.
  std::optional<Decoder> FindDecoder() const;

  // `x` names its input.
  void WriteLayersOf(const TextHead& head, const std::string& x);
  // Returns the name of its result.
  std::string WriteSummary(TextHeads::Summary summary);
  void WriteClassifier(const TextHead& head, const std::string& x, TextGraph::Head kind);
  std::string WriteSequenceClassifier();
  void WriteAnswerSpan();
  // The outputs of transformers' AutoModel, whose names it returns.
  std::vector<std::string> WriteBareOutputs();
  // The outputs `logits` and `sparse_embedding`.
  absl::Status WriteSparseOutputs(const Decoder& decoder, const SentenceModel& sentence);

  const TextHeads& heads_;
  const std::string words_;
  const std::string norm_op_;
  const Checkpoint& checkpoint_;
  ManifestWriter& writer_;
  // The name of the last layer's result.
  const std::string tokens_;
  TextGraph graph_;
};

}  // namespace kiln
