// DeBERTa v2 and v3: BERT whose queries and keys each score the distance between them too.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/importer/hugging_face/models/bert.h"
#include "core/importer/hugging_face/text/encoder.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

// The value is a list, or a string like "p2c|c2p".
bool ListsOption(const Config& config, std::string_view key, std::string_view option) {
  if (!config.Has(key)) return false;
  if (config.Json(key).starts_with('[')) return std::ranges::count(config.Texts(key), option) > 0;
  const std::vector<std::string> given =
      absl::StrSplit(absl::AsciiStrToLower(config.Text(key)), '|');
  return std::ranges::any_of(given,
                             [&](auto& one) { return absl::StripAsciiWhitespace(one) == option; });
}

void ReadDebertaAttention(const Checkpoint& checkpoint, const std::string& base, Encoder& encoder) {
  const Config& config = checkpoint.config;
  LayerStack& layers = encoder.layers;
  LayerStack::Attention& attention = layers.attention;
  attention.query = "attention.self.query_proj";
  attention.key = "attention.self.key_proj";
  attention.value = "attention.self.value_proj";
  const bool c2p = ListsOption(config, "pos_att_type", "c2p");
  const bool p2c = ListsOption(config, "pos_att_type", "p2c");
  const double width = checkpoint.Rows(absl::StrCat(layers.path, ".0.", attention.query));
  const double scale = std::sqrt(attention.heads / std::max(width * (1 + c2p + p2c), 1.0));
  attention.attributes = {"scale: " + NumberText(scale), "mask_queries: true"};

  // Below 1, each of these is not set.
  const auto size = [&](auto key) { return config.Number(key, 0) < 1 ? 0 : config.Count(key); };
  const int64_t buckets = size("position_buckets");
  int64_t reach = size("max_relative_positions");
  if (reach == 0) reach = encoder.embeddings.usual_length;
  const bool shares = config.Flag("share_att_key");
  const bool normalizes = ListsOption(config, "norm_rel_ebd", "layer_norm");
  if (!config.Flag("relative_attention") || (!c2p && !p2c)) return;
  attention.attributes.push_back(
      buckets == 0 ? "relative { buckets: CLAMPED }"
                   : absl::StrCat("relative { buckets: DEBERTA max_distance: ", reach, " }"));
  layers.relative = {JoinPath(base, "encoder.rel_embeddings"), 2 * (buckets == 0 ? reach : buckets),
                     normalizes ? JoinPath(base, "encoder.LayerNorm") : ""};
  if (c2p) layers.relative.key = shares ? attention.key : "attention.self.pos_key_proj";
  if (p2c) layers.relative.query = shares ? attention.query : "attention.self.pos_query_proj";
}

// The largest models of v2 add a convolution of the embeddings to the first layer's result.
absl::Status ReadDebertaConv(const Config& config, const std::string& path, LayerStack& layers) {
  config.Ignore({"conv_act", "conv_groups"});
  if (config.Number("conv_kernel_size", 0) <= 0) return absl::OkStatus();
  const int64_t size = config.Count("conv_kernel_size");
  if (size % 2 == 0) return config.Refuse("an even conv_kernel_size");
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "conv_act", "tanh"));
  const std::string conv =
      absl::StrCat("conv1d { kernel_size: ", size, " padding: ", size / 2,
                   " groups: ", config.Count("conv_groups", 1), " channels_last: true }");
  layers.after_first = [=, norm = layers.norm_op](const std::string& x, ManifestWriter& writer) {
    const std::string layer = writer.Latest("layer");
    writer.Add({"", path + ".conv", conv, {{"x", x}}});
    writer.Chain(activation);
    writer.Add({"", "", "add {}", {{"other", layer}}});
    writer.Add({"", path + ".LayerNorm", norm});
    WriteZeroPadding(writer);
  };
  return absl::OkStatus();
}

absl::StatusOr<Encoder> DescribeDeberta(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  // Sizes, settings of training, and keys of Microsoft's code that transformers does not read.
  config.Ignore({"attention_head_size", "cls_dropout", "padding_idx", "pooler_dropout",
                 "pooler_hidden_size", "pooling", "z_steps"});
  ABSL_RETURN_IF_ERROR(config.RefuseAny({"is_causal", "is_decoder"}));
  ABSL_ASSIGN_OR_RETURN(Encoder encoder, DescribeLikeBert(checkpoint, "deberta", {24, 24, 1e-7}));
  const std::string base = checkpoint.Prefix("deberta");
  encoder.eager = true;
  TokenEmbeddings& embeddings = encoder.embeddings;
  embeddings.zero_padding = true;
  embeddings.usual_length = config.Count("max_position_embeddings", 512);
  if (!config.Flag("position_biased_input", true)) embeddings.positions.clear();
  if (config.Count("type_vocab_size", 0) == 0) embeddings.types.clear();
  if (const int64_t width = config.Count("hidden_size", 1536);
      config.Count("embedding_size", width) != width) {
    embeddings.early_projection = JoinPath(base, "embeddings.embed_proj");
  }
  ReadDebertaAttention(checkpoint, base, encoder);
  ABSL_RETURN_IF_ERROR(ReadDebertaConv(config, JoinPath(base, "encoder.conv"), encoder.layers));

  TextHeads& heads = encoder.heads;
  heads.pooler.reset();
  heads.sequence.dense = "pooler.dense";
  ABSL_ASSIGN_OR_RETURN(heads.sequence.activation,
                        ActivationOps(config, "pooler_hidden_act", "gelu"));
  if (!config.Flag("legacy", true)) {
    const std::string path = "lm_predictions.lm_head";
    heads.words = {path + ".dense", encoder.layers.feed_forward.activation, path + ".LayerNorm"};
    heads.word_bias = path + ".bias";
  }
  return encoder;
}

const Registration kDeberta(EncoderArchitecture<DescribeDeberta>("deberta-v2"));

}  // namespace
}  // namespace kiln
