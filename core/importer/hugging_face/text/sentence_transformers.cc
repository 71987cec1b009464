#include "core/importer/hugging_face/text/sentence_transformers.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/text/dense.h"
#include "core/importer/hugging_face/text/pooling.h"
#include "core/os/files.h"

namespace kiln {
namespace {

// The class of one of the library's own modules, such as "Pooling". Empty for any other.
std::string KindOfModule(const Config& module) {
  const std::string type = module.Text("type");
  return type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
}

bool IsEncoderModule(std::string_view kind) {
  return kind == "Transformer" || kind == "MLMTransformer";
}

// Without "." or a slash at its end. Nothing if it leaves the model's folder.
std::optional<std::filesystem::path> PathOfModule(const Config& module) {
  const std::filesystem::path given = module.Text("path");
  if (given.is_absolute() || absl::StrContains(given.native(), '\0')) return std::nullopt;
  std::filesystem::path path;
  for (const std::filesystem::path& name : given) {
    if (name == "..") return std::nullopt;
    if (!name.empty() && name != ".") path /= name;
  }
  return path;
}

// modules.json must list the encoder, and then SPLADE's pooling, or perhaps another pooling with
// dense layers and normalizations. Returns the task that the encoder has unless it names one.
absl::StatusOr<std::string_view> ReadModules(const Checkpoint& checkpoint, SentenceModel& model) {
  const std::filesystem::path& folder = checkpoint.folder;
  ABSL_ASSIGN_OR_RETURN(const Config list, Config::Read(folder / "modules.json"));
  absl::flat_hash_set<std::string> names;
  std::string_view task = "feature-extraction";
  for (const Config& module : list.Children()) {
    const std::string kind = KindOfModule(module);
    const std::optional<std::filesystem::path> path = PathOfModule(module);
    // `kwargs` only names arguments of encode() that the module may be given.
    module.Ignore({"idx", "kwargs", "name"});
    ABSL_RETURN_IF_ERROR(module.RefuseUnknown());
    const bool first = names.empty();
    const bool follows_encoder = !first && !model.pooling && !model.splade;
    if (!names.insert(module.Json("name")).second && module.Has("name")) {
      return list.Refuse("two modules with the name " + Printable(module.Json("name")));
    }
    if (!path) return list.Refuse("a module outside the folder, at " + Quoted(module.Text("path")));
    const std::filesystem::path config = folder / *path / "config.json";
    if (first && IsEncoderModule(kind)) {
      if (kind == "MLMTransformer") task = "fill-mask";
      if (*path == checkpoint.subfolder) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(Printable(folder.native()), ": by its modules.json the encoder is in ",
                       Quoted(path->native()), "; give the folder, and not a record beside it"));
    }
    if (follows_encoder && kind == "Pooling") {
      ABSL_ASSIGN_OR_RETURN(model.pooling, Config::Read(config));
    } else if (follows_encoder && kind == "SpladePooling") {
      ABSL_ASSIGN_OR_RETURN(model.splade, Config::ReadIfThere(config));
    } else if ((kind == "Dense" || kind == "Normalize") && model.pooling) {
      SentenceModel::Module& later = model.later_modules.emplace_back();
      later = {.dense = kind == "Dense", .path = *path};
      ABSL_ASSIGN_OR_RETURN(later.config,
                            later.dense ? Config::Read(config) : Config::ReadIfThere(config));
    } else {
      return list.Refuse("the module " + Quoted(module.Text("type")));
    }
  }
  if (names.empty()) return list.Refuse("a model with no modules");
  return task;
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
absl::Status ReadEncoderOutput(const Config& settings, std::string_view usual_task,
                               SentenceModel& model) {
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless(
      "transformer_task", {"feature-extraction", "fill-mask", "sequence-classification"}));
  const std::string task = settings.Text("transformer_task", usual_task);
  model.classifies = task == "sequence-classification";
  if (model.classifies && model.pooling) {
    return settings.Refuse("pooling after the transformer_task \"sequence-classification\"");
  }
  if ((task == "fill-mask") != model.splade.has_value()) {
    return settings.Refuse(absl::StrCat("the transformer_task ", Quoted(task),
                                        model.splade ? " with" : " without", " SpladePooling"));
  }
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless("module_output_name",
                                             {model.classifies ? "scores" : "token_embeddings"}));
  const Config modalities = settings.At("modality_config");
  const Config text = modalities.At("text");
  ABSL_RETURN_IF_ERROR(modalities.RefuseUnknown());
  ABSL_RETURN_IF_ERROR(text.RefuseUnless("method", {"forward"}));
  const std::string output = text.Json("method_output_name");
  ABSL_RETURN_IF_ERROR(text.RefuseUnknown());

  const std::string usual =
      Quoted(model.classifies || model.splade ? "logits" : "last_hidden_state");
  if (output.empty() || output == usual || output == absl::StrCat("[", usual, "]")) {
    return absl::OkStatus();
  }
  std::string_view index = output;
  if (model.pooling && absl::ConsumePrefix(&index, R"(["hidden_states",)") &&
      absl::ConsumeSuffix(&index, "]") && absl::SimpleAtoi(index, &model.hidden_state.emplace())) {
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
  // These keys do not simply override config.json: they choose the model's files and its class,
  // apply only if config.json has them too, or are read before the overrides are.
  for (const std::string_view key : {"architectures",
                                     "conv_act",
                                     "conv_groups",
                                     "conv_kernel_size",
                                     "global_attn_every_n_layers",
                                     "global_rope_theta",
                                     "is_causal",
                                     "local_rope_theta",
                                     "max_window_layers",
                                     "model_type",
                                     "norm_rel_ebd",
                                     "pos_att_type",
                                     "position_buckets",
                                     "rope_parameters",
                                     "rope_scaling",
                                     "rope_theta",
                                     "share_att_key",
                                     "sliding_window",
                                     "tie_last_hidden_states",
                                     "transformers_weights",
                                     "use_sliding_window"}) {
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

absl::Status ReadEncoderSettings(const std::filesystem::path& folder, std::string_view usual_task,
                                 SentenceModel& model) {
  ABSL_ASSIGN_OR_RETURN(const Config settings, FindEncoderSettings(folder));
  model.encoder_settings = settings;
  ABSL_RETURN_IF_ERROR(ReadEncoderOutput(settings, usual_task, model));
  ABSL_RETURN_IF_ERROR(ReadLoadingArguments(settings, model));
  ABSL_RETURN_IF_ERROR(NoteTokenization(folder, settings, model));
  // How the library runs the encoder.
  settings.Ignore({"backend", "unpad_inputs"});
  return settings.RefuseUnknown();
}

absl::Status ReadModelSettings(const std::filesystem::path& folder, SentenceModel& model) {
  ABSL_ASSIGN_OR_RETURN(const Config settings,
                        Config::ReadIfThere(folder / "config_sentence_transformers.json"));
  model.model_settings = settings;
  ABSL_RETURN_IF_ERROR(
      settings.RefuseUnless("model_type", {model.classifies ? "CrossEncoder"
                                           : model.splade   ? "SparseEncoder"
                                                            : "SentenceTransformer"}));
  const std::string_view size_key = model.splade ? "max_active_dims" : "truncate_dim";
  std::optional<int64_t>& size = model.splade ? model.max_active_dims : model.truncate_dim;
  if (settings.Has(size_key)) size = settings.Count(size_key);
  if (settings.Has("default_prompt_name")) {
    const Config prompts = settings.At("prompts");
    if (const std::string name = settings.Text("default_prompt_name"); prompts.IsSet(name)) {
      model.text_notes.push_back(
          absl::StrCat("sentence-transformers puts ", prompts.Json(name), " before a text."));
    }
  }
  // How the library runs the model, and what is done before and after the graph.
  settings.Ignore({"__version__", "activation_fn", "keep_in_fp32_modules", "prompts",
                   "requirements", "similarity_fn_name"});
  ABSL_RETURN_IF_ERROR(settings.RefuseUnknown());
  return size == 0 ? settings.Refuse(absl::StrCat("a ", size_key, " of 0")) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::filesystem::path> FindEncoderSubfolder(const std::filesystem::path& folder) {
  const std::vector<Config> modules =
      Config::Read(folder / "modules.json").value_or(Config()).Children();
  const Config first = modules.empty() ? Config() : modules.front();
  const std::string kind = KindOfModule(first);
  std::filesystem::path path = kind.empty() ? "" : PathOfModule(first).value_or("");
  if (path.empty() || IsEncoderModule(kind) || kind == "CLIPModel") return path;
  return first.Refuse("the module " + Quoted(first.Text("type")));
}

absl::StatusOr<std::optional<SentenceModel>> ReadSentenceModel(const Checkpoint& checkpoint) {
  if (!IsThere(checkpoint.folder / "modules.json")) return std::nullopt;
  SentenceModel model;
  ABSL_ASSIGN_OR_RETURN(const std::string_view task, ReadModules(checkpoint, model));
  ABSL_RETURN_IF_ERROR(ReadEncoderSettings(checkpoint.encoder_folder(), task, model));
  ABSL_RETURN_IF_ERROR(ReadModelSettings(checkpoint.folder, model));
  return model;
}

absl::StatusOr<SentenceModel> ReadSentenceTowers(const Checkpoint& checkpoint) {
  constexpr std::string_view kTowers =
      R"({"image":{"method":"get_image_features","method_output_name":"pooler_output"},)"
      R"("text":{"method":"get_text_features","method_output_name":"pooler_output"}})";
  SentenceModel model;
  if (!IsThere(checkpoint.folder / "modules.json")) return model;
  ABSL_ASSIGN_OR_RETURN(const Config list, Config::Read(checkpoint.folder / "modules.json"));
  const std::vector<Config> modules = list.Children();
  const std::string kind = modules.size() == 1 ? KindOfModule(modules[0]) : "";
  if ((kind != "CLIPModel" && kind != "Transformer") ||
      PathOfModule(modules[0]) != checkpoint.subfolder) {
    return list.Refuse("modules other than CLIP alone");
  }
  ABSL_ASSIGN_OR_RETURN(model.encoder_settings, FindEncoderSettings(checkpoint.encoder_folder()));
  const Config& settings = model.encoder_settings;
  if (settings.Has("modality_config") ? settings.Json("modality_config") != kTowers
                                      : kind == "Transformer") {
    return list.Refuse("a modality_config other than the features of both of CLIP's towers");
  }
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless("transformer_task", {"feature-extraction"}));
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless("module_output_name", {"sentence_embedding"}));
  settings.Ignore({"backend", "do_lower_case", "max_seq_length", "unpad_inputs"});
  ABSL_RETURN_IF_ERROR(settings.RefuseUnknown());
  ABSL_RETURN_IF_ERROR(ReadModelSettings(checkpoint.folder, model));
  ABSL_RETURN_IF_ERROR(model.model_settings.RefuseAny({"default_prompt_name", "truncate_dim"}));
  return model;
}

absl::StatusOr<std::string> WriteSentenceEmbedding(const Checkpoint& checkpoint,
                                                   const SentenceModel& model,
                                                   ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(std::string summary, WritePooling(*model.pooling, writer));
  for (const auto& [dense, path, config] : model.later_modules) {
    ABSL_RETURN_IF_ERROR(dense ? WriteDense(checkpoint, path, config, writer)
                               : WriteNormalize(config, writer));
  }
  if (model.truncate_dim) {
    writer.Add({.op = OpText("slice", {absl::StrCat("dim: 1 end: ", *model.truncate_dim)})});
  }
  writer.Output("sentence_embedding");
  return summary;
}

}  // namespace kiln
