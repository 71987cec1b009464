#include "core/importer/hugging_face/text/pooling.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

absl::StatusOr<std::string> PoolingOp(const Config& config, std::string_view mode) {
  constexpr struct {
    std::string_view mode, op, weighting;
  } kOps[] = {{"cls", "first_dim"},
              {"lasttoken", "last_dim"},
              {"max", "max_dim"},
              {"mean", "mean_dim"},
              {"mean_sqrt_len_tokens", "weighted_mean_dim", "weighting: SQRT_COUNT"},
              {"weightedmean", "weighted_mean_dim", "weighting: POSITION"}};
  for (const auto& known : kOps) {
    if (known.mode != mode) continue;
    return OpText(known.op, {"dim: 1 keep_dim: false", std::string(known.weighting)});
  }
  return config.Refuse("the pooling mode " + Quoted(mode));
}

}  // namespace

std::vector<std::string> PoolingModes(const Config& config) {
  // Older versions have a flag for each, which pooling_mode overrides.
  constexpr std::pair<std::string_view, std::string_view> kFlags[] = {
      {"cls_token", "cls"},
      {"max_tokens", "max"},
      {"mean_tokens", "mean"},
      {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
      {"weightedmean_tokens", "weightedmean"},
      {"lasttoken", "lasttoken"}};
  std::vector<std::string> modes;
  for (const auto& [flag, mode] : kFlags) {
    if (config.IsSet(absl::StrCat("pooling_mode_", flag))) modes.emplace_back(mode);
  }
  if (config.Has("pooling_mode")) return config.Texts("pooling_mode");
  if (modes.empty()) modes.emplace_back("mean");
  return modes;
}

bool LeavesOutPrompt(const Config& config) { return !config.Flag("include_prompt", true); }

absl::StatusOr<std::string> WritePooling(const Config& config, ManifestWriter& writer) {
  const std::vector<std::string> modes = PoolingModes(config);
  const bool leaves_out_prompt = LeavesOutPrompt(config);
  config.Ignore({"embedding_dimension", "word_embedding_dimension"});
  ABSL_RETURN_IF_ERROR(config.RefuseUnknown());
  if (modes.empty()) return config.Refuse("an empty pooling_mode");
  const std::string tokens = writer.Latest("tokens");
  ManifestWriter::Node join = {.op = "cat { dim: 1 }"};
  writer.Section("Pooling");
  for (const std::string& mode : modes) {
    if (std::ranges::count(modes, mode) > 1) return config.Refuse("a repeated pooling mode");
    ManifestWriter::Node pool = {.inputs = {{"x", tokens}, {"mask_keep", "attention_mask"}}};
    ABSL_ASSIGN_OR_RETURN(pool.op, PoolingOp(config, mode));
    if (leaves_out_prompt) pool.inputs.emplace_back("mask_pool", "pooling_mask");
    writer.Add(std::move(pool));
    if (modes.size() == 1) break;
    join.inputs.emplace_back(join.inputs.empty() ? "x" : absl::StrCat("x", join.inputs.size()),
                             writer.Latest(mode));
  }
  if (modes.size() > 1) writer.Add(std::move(join));
  return absl::StrJoin(modes, " and ") + " pooling";
}

absl::Status WriteNormalize(const Config& config, ManifestWriter& writer) {
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("module_input_name", {"sentence_embedding"}));
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("module_output_name", {"sentence_embedding"}));
  // With null, sentence-transformers finds no input and leaves the embedding as it is.
  if (config.Json("module_input_name") != "null") writer.Add({.op = "l2_normalize {}"});
  return config.RefuseUnknown();
}

absl::Status WriteSplade(const Config& config, ManifestWriter& writer) {
  config.Ignore({"chunk_size", "embedding_dimension", "word_embedding_dimension"});
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("pooling_strategy", {"max", "sum"}));
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("activation_function", {"log1p_relu", "relu"}));
  OpChain weigh = {"relu {}", "log1p {}"};
  if (config.Text("activation_function") == "log1p_relu") weigh.emplace_back("log1p {}");
  const auto pool = [&](std::string_view op) {
    writer.Add({"", "", OpText(op, {"dim: 1 keep_dim: false"}), {{"mask_keep", "attention_mask"}}});
  };
  writer.Section("SPLADE's pooling");
  if (config.Text("pooling_strategy") == "sum") {
    writer.Chain(weigh);
    pool("mean_dim");
    const std::string mean = writer.Latest("mean_weight");
    // Unlike a sum of the mask, this count lets texts of different lengths share a batch.
    writer.Add({"", "", "positions { start: 1 pad_token: 0 }", {{"x", "attention_mask"}}});
    writer.Add({.op = "cast { dtype: FP32 }"});
    writer.Add({"token_count", "", "last_dim { dim: 1 }", {{"mask_keep", "attention_mask"}}});
    writer.Add({"", "", "mul {}", {{"x", mean}, {"other", "token_count"}}});
  } else {
    // The weight never falls as the logit grows, so only the largest logit needs weighing.
    pool("max_dim");
    writer.Chain(weigh);
  }
  return config.RefuseUnknown();
}

void WriteLargest(int64_t count, ManifestWriter& writer) {
  const std::string all = writer.Latest("all_weights");
  writer.Add({"largest", "", OpText("topk", {absl::StrCat("k: ", count)})});
  writer.Add({"", "", "mul { scalar: 0 }", {{"x", all}}});
  writer.Add(
      {"", "", "scatter { dim: 1 }", {{"indices", "largest:indices"}, {"other", "largest"}}});
}

}  // namespace kiln
