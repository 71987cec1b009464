#include "core/importer/hugging_face/text/text_model.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/text/pooling.h"
#include "core/importer/hugging_face/transformers.h"
#include "core/os/files.h"
#include "core/text/tokenizer.h"

namespace kiln {
namespace {

// It reads copies of the settings, so that a mistake in one does not refuse the graph.
class TextWriter {
 public:
  TextWriter(const Checkpoint& checkpoint, const SentenceModel& sentence, const TextGraph& graph)
      : checkpoint_(checkpoint),
        sentence_(sentence),
        graph_(graph),
        config_(checkpoint.config.Detached()),
        encoder_(sentence.encoder_settings.Detached()),
        whole_(sentence.model_settings.Detached()),
        arguments_(encoder_.At(encoder_.Either("tokenizer_args", "processor_kwargs"))) {}

  absl::StatusOr<std::vector<std::string>> Write() && {
    const std::filesystem::path folder = checkpoint_.encoder_folder();
    ABSL_RETURN_IF_ERROR(
        encoder_.RefuseAny({"document_length", "query_length", "tokenizer_name_or_path"}));
    if (Tokenizer::FilesIn(folder).empty()) return absl::NotFoundError("it has no tokenizer");
    // The library would then read none of the folder's own settings.
    if (sentence_.classifies && !whole_.Has("model_type")) {
      return encoder_.Refuse("a sequence-classification whose model_type is not CrossEncoder");
    }
    ABSL_ASSIGN_OR_RETURN(saved_, Config::ReadIfThere(folder / "tokenizer_config.json"));
    ABSL_RETURN_IF_ERROR(CheckArguments());
    // CrossEncoder puts each pair through the template, unless its own settings say not to.
    if (Task() == "RERANK" && !sentence_.classifies &&
        (saved_.IsSet("chat_template") || IsThere(folder / "chat_template.jinja"))) {
      return config_.Refuse(
          "reranking through a chat_template; if the model needs none, delete it");
    }

    if (const std::string_view task = Task(); !task.empty()) Add("task", task);
    if (graph_.token_vectors && graph_.head != Head::kNone) Add("other_tasks", "EMBED_TOKENS");
    if (!checkpoint_.subfolder.empty()) Add("tokenizer", Literal(checkpoint_.subfolder.native()));
    ABSL_RETURN_IF_ERROR(WriteLimit());
    ABSL_RETURN_IF_ERROR(WriteSide());
    if (encoder_.IsSet("do_lower_case")) Add("lower_case", "true");
    ABSL_RETURN_IF_ERROR(WritePrompts());
    ABSL_RETURN_IF_ERROR(WriteLabels());
    ABSL_RETURN_IF_ERROR(WriteActivations());
    if (sentence_.pooling) {
      for (const std::string& mode : PoolingModes(*sentence_.pooling))
        Add("pooling", Literal(mode));
    }
    for (const Config& read : {config_, encoder_, whole_, saved_}) {
      ABSL_RETURN_IF_ERROR(read.status());
    }
    return std::move(fields_);
  }

 private:
  using Head = TextGraph::Head;

  void Add(std::string_view field, const absl::AlphaNum& value) {
    fields_.push_back(absl::StrCat(field, ": ", value));
  }

  std::string_view Task() const {
    switch (graph_.head) {
      case Head::kEmbedding:
        return "EMBED";
      case Head::kSparseEmbedding:
        return "EMBED_SPARSE";
      case Head::kSequenceClasses:
        return graph_.classes == 1 ? "RERANK" : "CLASSIFY";
      case Head::kTokenClasses:
        return "TAG";
      case Head::kAnswerSpan:
        return "ANSWER";
      case Head::kNone:
        break;
    }
    return graph_.token_vectors ? "EMBED_TOKENS" : "";
  }

  // The arguments that sentence-transformers loads the tokenizer with.
  absl::Status CheckArguments() const {
    // Those that are honoured, that change no token, or that the library replaces with its
    // caller's.
    constexpr std::string_view kKnown[] = {
        "model_max_length", "truncation_side", "padding_side", "use_fast", "cache_dir",
        "local_files_only", "revision",        "subfolder",    "token",    "trust_remote_code"};
    for (const std::string& key : arguments_.Keys()) {
      if (std::ranges::count(kKnown, key) > 0 || arguments_.Json(key) == saved_.Json(key)) continue;
      return arguments_.Refuse("the tokenizer's argument " + Quoted(key));
    }
    return absl::OkStatus();
  }

  // The length in `processing_kwargs`, which are the arguments of each call of the tokenizer.
  absl::StatusOr<double> LimitOfCalls(double limit) const {
    const Config groups = encoder_.At("processing_kwargs");
    groups.Ignore({"audio", "chat_template", "image", "video"});
    for (const Config& group : {groups.At("text"), groups.At("common")}) {
      for (const std::string& key : group.Keys()) {
        const std::string value = group.Json(key);
        const bool cuts_as_usual = value == "true" || value == R"("longest_first")";
        // Padding on the left moves even a lone text's positions.
        bool harmless = key == "truncation" && cuts_as_usual;
        if (key == "padding" || key == "pad_to_multiple_of") {
          ABSL_ASSIGN_OR_RETURN(const bool left, IsOnLeft("padding"));
          harmless = !left || !group.IsSet(key) || value == "true" || value == R"("longest")";
        }
        if (key == "max_length" && group.Has(key)) {
          limit = group.Count(key);
        } else if (!harmless) {
          return group.Refuse(absl::StrCat("processing_kwargs with ", Printable(key), ": ",
                                           Printable(value.substr(0, 80))));
        }
      }
    }
    ABSL_RETURN_IF_ERROR(groups.RefuseUnknown());
    return limit;
  }

  absl::Status WriteLimit() {
    double limit = graph_.positions;
    const std::string_view saved = saved_.Either("model_max_length", "max_len");
    if (arguments_.Has("model_max_length")) {
      limit = arguments_.Number("model_max_length", limit);
    } else if (encoder_.Has("max_seq_length")) {
      limit = encoder_.Count("max_seq_length");
    } else if (saved_.Has(saved)) {
      limit = std::min(limit, saved_.Number(saved, limit));
    }
    ABSL_ASSIGN_OR_RETURN(limit, LimitOfCalls(limit));
    // The library fails on a text that has more tokens than the model has positions. A tokenizer
    // with no limit saves 1e30.
    if (!graph_.runs_longer || limit > std::numeric_limits<int32_t>::max()) {
      limit = std::min<double>(limit, graph_.positions);
    }
    if (limit < 1) return config_.Refuse(absl::StrCat("a limit of ", limit, " tokens"));
    Add("max_tokens", static_cast<int64_t>(limit));
    return absl::OkStatus();
  }

  // Whether the tokenizer's `what`, "truncation" or "padding", is on the left.
  absl::StatusOr<bool> IsOnLeft(std::string_view what) const {
    const Config settings = saved_.OverriddenBy(arguments_);
    const std::string key = absl::StrCat(what, "_side");
    ABSL_RETURN_IF_ERROR(settings.RefuseUnless(key, {"left", "right"}));
    const std::filesystem::path file = checkpoint_.encoder_folder() / "tokenizer.json";
    if (settings.Has(key) || !IsThere(file)) return settings.Text(key) == "left";
    ABSL_ASSIGN_OR_RETURN(const Config own, Config::ReadMember(file, what));
    return own.At(what).Json("direction") == R"("Left")";
  }

  absl::Status WriteSide() {
    ABSL_ASSIGN_OR_RETURN(const bool cuts_left, IsOnLeft("truncation"));
    if (cuts_left) Add("cut_side", "LEFT");
    if (graph_.head != Head::kAnswerSpan) return absl::OkStatus();
    // The pipeline would take its windows from the end, or put the passage before the question.
    ABSL_ASSIGN_OR_RETURN(const bool pads_left, IsOnLeft("padding"));
    if (!cuts_left && !pads_left) return absl::OkStatus();
    return config_.Refuse(absl::StrCat("question answering with a tokenizer whose ",
                                       cuts_left ? "truncation_side" : "padding_side", " is left"));
  }

  absl::Status WritePrompts() {
    std::map<std::string, std::string> prompts;
    if (sentence_.pooling || sentence_.splade) prompts = {{"document", ""}, {"query", ""}};
    const Config given = whole_.At("prompts");
    for (const std::string& name : given.Keys()) {
      prompts[name] = given.Has(name) ? given.Text(name) : "";
    }
    if (prompts.contains("")) return whole_.Refuse("a prompt with an empty name");
    for (const auto& [name, prompt] : prompts) {
      fields_.push_back(
          absl::StrCat("prompts { key: ", Literal(name), " value: ", Literal(prompt), " }"));
    }
    if (!whole_.Has("default_prompt_name")) return absl::OkStatus();
    const std::string name = whole_.Text("default_prompt_name");
    if (!prompts.contains(name)) {
      return whole_.Refuse(absl::StrCat("the default_prompt_name ", Quoted(name),
                                        ", which is not among the prompts"));
    }
    Add("default_prompt", Literal(name));
    return absl::OkStatus();
  }

  absl::Status WriteLabels() {
    if (graph_.classes == 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> labels,
                          ClassLabels(config_, graph_.classes));
    for (const std::string& label : labels) Add("labels", Literal(label));
    return absl::OkStatus();
  }

  // CrossEncoder's, from the first of the places where it looks.
  absl::StatusOr<std::string_view> RerankActivation() const {
    const Config own = config_.At("sentence_transformers");
    using Place = std::pair<Config, std::string_view>;
    const auto [source, key] = whole_.Has("activation_fn") ? Place(whole_, "activation_fn")
                               : !own.Json("activation_fn").empty()
                                   ? Place(own, "activation_fn")
                                   : Place(config_, "sbert_ce_default_activation_function");
    if (!source.Has(key)) return "SIGMOID";
    const std::string name = source.Text(key);
    if (IsTorchModule(name, "Sigmoid")) return "SIGMOID";
    if (IsTorchModule(name, "Identity")) return "IDENTITY";
    return source.Refuse(absl::StrCat("the ", key, " ", Printable(source.Json(key))));
  }

  absl::Status WriteActivations() {
    if (graph_.head != Head::kSequenceClasses) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::string_view scores, ClassActivation(config_, graph_.classes));
    Add("classify_activation", scores);
    if (graph_.classes != 1) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::string_view activation, RerankActivation());
    Add("rerank_activation", activation);
    return absl::OkStatus();
  }

  const Checkpoint& checkpoint_;
  const SentenceModel& sentence_;
  const TextGraph& graph_;
  const Config config_;
  const Config encoder_;
  const Config whole_;
  const Config arguments_;
  // tokenizer_config.json.
  Config saved_;
  std::vector<std::string> fields_;
};

}  // namespace

void WriteTextModel(const Checkpoint& checkpoint, const SentenceModel& sentence,
                    const TextGraph& graph, ManifestWriter& writer) {
  const absl::StatusOr<std::vector<std::string>> fields =
      TextWriter(checkpoint, sentence, graph).Write();
  if (fields.ok()) {
    writer.SetText(*fields);
  } else {
    writer.SetNoText(fields.status(), sentence.text_notes);
  }
}

}  // namespace kiln
