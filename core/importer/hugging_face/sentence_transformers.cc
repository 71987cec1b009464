#include "core/importer/hugging_face/sentence_transformers.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/pooling.h"
#include "core/importer/hugging_face/registry.h"
#include "core/os/files.h"

namespace kiln {
namespace {

// modules.json must list the encoder, then perhaps a pooling and normalizations.
absl::Status ReadModules(const std::filesystem::path& folder, SentenceModel& model) {
  ABSL_ASSIGN_OR_RETURN(const Config list, Config::Read(folder / "modules.json"));
  absl::flat_hash_set<std::string> names;
  for (const Config& module : list.Children()) {
    const std::string type = module.Text("type");
    const std::filesystem::path path = module.Text("path");
    // `kwargs` only names arguments of encode() that the module may be given.
    module.Ignore({"idx", "kwargs", "name"});
    ABSL_RETURN_IF_ERROR(module.RefuseUnknown());
    const bool first = names.empty();
    if (!names.insert(module.Json("name")).second && module.Has("name")) {
      return list.Refuse("two modules with the name " + Printable(module.Json("name")));
    }
    if (path.is_absolute() || std::ranges::count(path, "..") > 0) {
      return list.Refuse("a module outside the folder, at " + Quoted(path.native()));
    }
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (first && kind == "Transformer") {
      ABSL_RETURN_IF_ERROR(module.RefuseUnless("path", {"", ".", "./"}));
    } else if (!first && kind == "Pooling" && !model.pooling) {
      ABSL_ASSIGN_OR_RETURN(model.pooling, Config::Read(folder / path / "config.json"));
    } else if (kind == "Normalize" && model.pooling) {
      ABSL_ASSIGN_OR_RETURN(model.normalizations.emplace_back(),
                            Config::ReadIfThere(folder / path / "config.json"));
    } else {
      return list.Refuse("the module " + Quoted(type));
    }
  }
  return names.empty() ? list.Refuse("a model with no modules") : absl::OkStatus();
}

// The library takes the first of these files that has a key.
absl::StatusOr<Config> FindEncoderSettings(const std::filesystem::path& folder) {
  for (const std::string_view family :
       {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
    absl::StatusOr<Config> settings =
        Config::ReadIfThere(folder / absl::StrCat("sentence_", family, "_config.json"));
    if (!settings.ok() || !settings->Keys().empty()) return settings;
  }
  return Config();
}

// Which of the encoder's outputs goes on to the next module.
absl::Status ReadEncoderOutput(const Config& settings, SentenceModel& model) {
  ABSL_RETURN_IF_ERROR(
      settings.RefuseUnless("transformer_task", {"feature-extraction", "sequence-classification"}));
  model.classifies = settings.Text("transformer_task") == "sequence-classification";
  if (model.classifies && model.pooling) {
    return settings.Refuse("pooling after the transformer_task \"sequence-classification\"");
  }
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless("module_output_name",
                                             {model.classifies ? "scores" : "token_embeddings"}));
  const Config modalities = settings.At("modality_config");
  const Config text = modalities.At("text");
  ABSL_RETURN_IF_ERROR(modalities.RefuseUnknown());
  ABSL_RETURN_IF_ERROR(text.RefuseUnless("method", {"forward"}));
  const std::string output = text.Json("method_output_name");
  ABSL_RETURN_IF_ERROR(text.RefuseUnknown());

  const std::string usual = Quoted(model.classifies ? "logits" : "last_hidden_state");
  if (output.empty() || output == usual || output == absl::StrCat("[", usual, "]")) {
    return absl::OkStatus();
  }
  std::string_view index = output;
  if (model.pooling && absl::ConsumePrefix(&index, R"(["hidden_states",)") &&
      absl::ConsumeSuffix(&index, "]") && absl::SimpleAtoi(index, &model.hidden_state)) {
    return absl::OkStatus();
  }
  return text.Refuse("the method_output_name " + Printable(output.substr(0, 80)));
}

// The arguments that the library loads the encoder with. Each has an older name, which wins.
absl::Status ReadLoadingArguments(const Config& settings, SentenceModel& model) {
  const Config arguments = settings.At(settings.Either("model_args", "model_kwargs"));
  model.overrides = settings.At(settings.Either("config_args", "config_kwargs"));
  for (const Config& given : {arguments, model.overrides}) {
    // The library replaces these with its caller's.
    given.Ignore(
        {"cache_dir", "local_files_only", "revision", "subfolder", "token", "trust_remote_code"});
  }
  // These keys do not simply override config.json: they choose the model's files and its class, or
  // apply only if config.json has them too.
  for (const std::string_view key :
       {"architectures", "is_causal", "model_type", "transformers_weights"}) {
    if (!model.overrides.Json(key).empty()) {
      return settings.Refuse(absl::StrCat("an override of ", key));
    }
  }
  arguments.Ignore({"dtype", "torch_dtype"});
  ABSL_RETURN_IF_ERROR(arguments.RefuseUnless("attn_implementation", {"eager", "sdpa"}));
  if (arguments.Has("attn_implementation")) model.attention = arguments.Text("attn_implementation");
  return arguments.RefuseUnknown();
}

absl::Status NoteTokenization(const std::filesystem::path& folder, const Config& settings,
                              SentenceModel& model) {
  ABSL_ASSIGN_OR_RETURN(const Config saved, Config::ReadIfThere(folder / "tokenizer_config.json"));
  const std::string_view arguments = settings.Either("tokenizer_args", "processor_kwargs");
  // A tokenizer with no limit saves 1e30.
  constexpr double kNoLimit = 1e9;
  double length = saved.Number("model_max_length", kNoLimit);
  if (settings.Has("max_seq_length")) length = settings.Count("max_seq_length");
  length = settings.At(arguments).Number("model_max_length", length);
  if (length < kNoLimit) {
    model.text_notes.push_back(
        absl::StrCat("sentence-transformers cuts a text to at most ", length, " tokens."));
  }
  const std::string_view others[] = {"do_lower_case", "document_length",        "processing_kwargs",
                                     "query_length",  "tokenizer_name_or_path", arguments};
  for (const std::string_view key : others) {
    if (!settings.IsSet(key)) continue;
    model.text_notes.push_back(
        absl::StrCat("sentence-transformers tokenizes with ", key, ": ", settings.Json(key), "."));
  }
  return absl::OkStatus();
}

absl::Status ReadEncoderSettings(const std::filesystem::path& folder, SentenceModel& model) {
  ABSL_ASSIGN_OR_RETURN(const Config settings, FindEncoderSettings(folder));
  ABSL_RETURN_IF_ERROR(ReadEncoderOutput(settings, model));
  ABSL_RETURN_IF_ERROR(ReadLoadingArguments(settings, model));
  ABSL_RETURN_IF_ERROR(NoteTokenization(folder, settings, model));
  // How the library runs the encoder.
  settings.Ignore({"backend", "unpad_inputs"});
  return settings.RefuseUnknown();
}

absl::Status ReadModelSettings(const std::filesystem::path& folder, SentenceModel& model) {
  ABSL_ASSIGN_OR_RETURN(const Config settings,
                        Config::ReadIfThere(folder / "config_sentence_transformers.json"));
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless(
      "model_type", {model.classifies ? "CrossEncoder" : "SentenceTransformer"}));
  if (settings.Has("truncate_dim")) model.truncate_dim = settings.Count("truncate_dim");
  if (settings.Has("default_prompt_name")) {
    const Config prompts = settings.At("prompts");
    if (const std::string name = settings.Text("default_prompt_name"); prompts.IsSet(name)) {
      model.text_notes.push_back(
          absl::StrCat("sentence-transformers puts ", prompts.Json(name), " before a text."));
    }
  }
  // How the library runs the model, and what a caller does before and after it.
  settings.Ignore({"__version__", "activation_fn", "keep_in_fp32_modules", "prompts",
                   "requirements", "similarity_fn_name"});
  ABSL_RETURN_IF_ERROR(settings.RefuseUnknown());
  return model.truncate_dim == 0 ? settings.Refuse("a truncate_dim of 0") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<SentenceModel>> ReadSentenceModel(
    const std::filesystem::path& folder) {
  if (!IsThere(folder / "modules.json")) return std::nullopt;
  SentenceModel model;
  ABSL_RETURN_IF_ERROR(ReadModules(folder, model));
  ABSL_RETURN_IF_ERROR(ReadEncoderSettings(folder, model));
  ABSL_RETURN_IF_ERROR(ReadModelSettings(folder, model));
  return model;
}

absl::StatusOr<std::string> WriteSentenceEmbedding(const SentenceModel& model,
                                                   ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(std::string summary, WritePooling(*model.pooling, writer));
  for (const Config& config : model.normalizations) {
    ABSL_RETURN_IF_ERROR(WriteNormalize(config, writer));
  }
  if (model.truncate_dim) {
    writer.Add({.op = OpText("slice", {absl::StrCat("dim: 1 end: ", *model.truncate_dim)})});
  }
  writer.Output("sentence_embedding");
  return summary;
}

}  // namespace kiln
