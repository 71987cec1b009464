#include "core/importer/hugging_face/transformers.h"

#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"

namespace kiln {

absl::Status CheckTransformersKeys(const Config& config) {
  // Where the model came from.
  config.Ignore({"_commit_hash", "_name_or_path", "finetuning_task", "model_type", "name_or_path",
                 "transformers_version", "unsloth_fixed", "unsloth_version"});
  // What the classes are called. The weights show how many there are.
  config.Ignore({"_num_labels", "architectures", "id2label", "label2id", "num_labels"});
  // Training.
  config.Ignore({"gradient_checkpointing", "initializer_range", "problem_type"});
  // Which further values transformers returns, and in what form.
  config.Ignore({"output_attentions", "output_hidden_states", "output_past", "return_dict",
                 "tie_last_hidden_states"});
  // How transformers runs the model. In Kiln, the manifest's precision chooses the type.
  config.Ignore({"_attn_implementation", "_attn_implementation_autoset",
                 "_attn_implementation_internal", "chunk_size_feed_forward", "dtype",
                 "tf_legacy_loss", "torch_dtype", "torchscript", "use_bfloat16", "use_cache"});
  // The tokenizer. AutoTrain saved `padding` for every model, even those of images.
  config.Ignore({"bos_token_id", "cls_token_id", "do_lower_case", "eos_token_id", "eos_token_ids",
                 "mask_token_id", "pad_token_id", "padding", "sep_token_id", "tokenizer_class",
                 "unk_token_id"});
  // Generating text, and the head that does it. Many versions saved all these for every model.
  config.Ignore({"bad_words_ids",
                 "begin_suppress_tokens",
                 "decoder_start_token_id",
                 "diversity_penalty",
                 "do_sample",
                 "early_stopping",
                 "encoder_no_repeat_ngram_size",
                 "exponential_decay_length_penalty",
                 "forced_bos_token_id",
                 "forced_eos_token_id",
                 "is_encoder_decoder",
                 "length_penalty",
                 "max_length",
                 "min_length",
                 "no_repeat_ngram_size",
                 "num_beam_groups",
                 "num_beams",
                 "num_return_sequences",
                 "output_scores",
                 "prefix",
                 "remove_invalid_values",
                 "repetition_penalty",
                 "return_dict_in_generate",
                 "suppress_tokens",
                 "task_specific_params",
                 "temperature",
                 "tie_encoder_decoder",
                 "tie_word_embeddings",
                 "top_k",
                 "top_p",
                 "typical_p"});
  // What FARM, AutoTrain and an old Trainer saved, and transformers does not read.
  config.Ignore({"language", "name", "padding", "total_flos"});
  // For the head of multiple choices, which is refused.
  config.Ignore({"summary_activation", "summary_first_dropout", "summary_last_dropout",
                 "summary_proj_to_labels", "summary_type", "summary_use_proj"});
  // For other runtimes, and for the function that is applied to a reranker's logits.
  config.Ignore({"is_matryoshka", "matryoshka_dimensions", "sbert_ce_default_activation_function",
                 "sentence_transformers", "transformers.js_config"});
  // auto_map names code of the model's own, which may do anything.
  return config.RefuseAny(
      {"add_cross_attention", "auto_map", "pruned_heads", "quantization_config"});
}

std::string ClassName(const Config& config) {
  if (!config.IsSet("architectures")) return "";
  const std::vector<std::string> names = config.Texts("architectures");
  return names.empty() ? "" : names.back();
}

absl::StatusOr<OpChain> ActivationOps(const Config& config, std::string_view key,
                                      std::string_view fallback) {
  constexpr std::string_view kTanhGelu = "gelu { approximate: true }";
  constexpr std::pair<std::string_view, std::string_view> kActivations[] = {
      {"gelu", "gelu {}"},
      {"gelu_python", "gelu {}"},
      {"gelu_new", kTanhGelu},
      {"gelu_fast", kTanhGelu},
      {"gelu_accurate", kTanhGelu},
      {"gelu_pytorch_tanh", kTanhGelu},
      {"gelu_python_tanh", kTanhGelu},
      {"relu", "relu {}"},
      {"leaky_relu", "leaky_relu {}"},
      {"silu", "silu {}"},
      {"swish", "silu {}"},
      {"tanh", "tanh {}"},
      {"sigmoid", "sigmoid {}"}};
  const std::string name = config.Text(key, fallback);
  for (const auto& [known, op] : kActivations) {
    if (name == known) return OpChain{std::string(op)};
  }
  // x * sigmoid(1.702 * x).
  if (name == "quick_gelu")
    return OpChain{"mul { scalar: 1.702 }", "silu {}", "div { scalar: 1.702 }"};
  return config.Refuse(absl::StrCat("the ", key, " ", Quoted(name)));
}

// A masked key gets no weight if any key is visible. A query that sees no key gets 0 from PyTorch's
// fused attention, which is the default, and the mean of all values from the eager one, which adds
// the lowest float to each hidden score.
absl::StatusOr<std::string> MinFloat(const Config& config, std::string_view implementation) {
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("attn_implementation", {"eager", "sdpa"}));
  const bool eager = implementation.empty() ? config.Json("attn_implementation") == R"("eager")"
                                            : implementation == "eager";
  return eager ? "min_float: -3.4e38" : "min_float: -inf";
}

bool IsTorchModule(std::string_view path, std::string_view name) {
  const std::string_view file = name == "Identity" ? "linear" : "activation";
  return path == absl::StrCat("torch.nn.", name) ||
         path == absl::StrCat("torch.nn.modules.", file, ".", name);
}

absl::StatusOr<std::vector<std::string>> ClassLabels(const Config& config, int64_t classes) {
  const Config names = config.At("id2label");
  const int64_t count = std::ssize(names.Keys());
  // transformers replaces an id2label that disagrees with num_labels.
  if (count != 0 && count != classes && config.Json("num_labels") != absl::StrCat(classes)) {
    return config.Refuse(
        absl::StrCat("an id2label of ", count, " labels for a classifier of ", classes));
  }
  std::vector<std::string> labels;
  for (int64_t id = 0; id < classes; ++id) {
    const std::string key = absl::StrCat(id);
    const bool named = count == classes;
    if (named && !names.Has(key)) return config.Refuse("an id2label that lacks " + key);
    labels.push_back(named ? names.Text(key) : "LABEL_" + key);
  }
  return labels;
}

absl::StatusOr<std::string_view> ClassActivation(const Config& config, int64_t classes) {
  ABSL_RETURN_IF_ERROR(config.RefuseUnless(
      "problem_type", {"multi_label_classification", "regression", "single_label_classification"}));
  const std::string problem = config.Has("problem_type") ? config.Text("problem_type") : "";
  if (problem == "regression") return "IDENTITY";
  return problem == "multi_label_classification" || classes == 1 ? "SIGMOID" : "SOFTMAX";
}

void WriteLogits(const Config& config, ManifestWriter& writer) {
  constexpr size_t kMostLabels = 20;
  const Config labels = config.At("id2label");
  const size_t count = labels.Keys().size();
  if (count > kMostLabels) {
    writer.Comment(absl::StrCat("The ", count, " classes are id2label in config.json."));
  } else if (count > 1) {
    std::vector<std::string> names;
    names.reserve(count);
    for (size_t id = 0; id < count; ++id) names.push_back(labels.Text(absl::StrCat(id), "?"));
    writer.Comment(absl::StrCat("The classes, in order: ", absl::StrJoin(names, ", "), "."));
  }
  writer.Output("logits");
}

}  // namespace kiln
