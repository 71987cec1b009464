#include "core/tasks/model_choice.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"
#include "core/model/text_tasks.h"
#include "core/tasks/data_url.h"

namespace kiln {
namespace {

using v1::ImageModel;
using v1::TextModel;

// Each of these completes "a model that can".
std::string_view VerbOf(TextModel::Task task) {
  switch (task) {
    case TextModel::EMBED:
      return "embed";
    case TextModel::EMBED_SPARSE:
      return "give sparse vectors";
    case TextModel::EMBED_TOKENS:
      return "give each token's vector";
    case TextModel::RERANK:
      return "rerank";
    case TextModel::CLASSIFY:
      return "classify";
    case TextModel::TAG:
      return "tag tokens";
    case TextModel::ANSWER:
      return "answer questions";
    default:
      return "tokenize";
  }
}

std::string_view VerbOf(ImageModel::Task task) {
  return task == ImageModel::EMBED      ? "embed images"
         : task == ImageModel::CLASSIFY ? "classify images"
                                        : "take images";
}

std::string VerbOf(const Ability& ability) {
  if (!ability.image) return std::string(VerbOf(*ability.text));
  return absl::StrCat(VerbOf(*ability.image), ability.text ? " and texts" : "");
}

bool IsMadeFor(const ModelVersion& model, const Ability& ability) {
  const TextModel* text = model.text_model();
  const auto takes_text = [&](TextModel::Task task) {
    return text != nullptr && (task == TextModel::TASK_UNSPECIFIED || DoesTextTask(*text, task));
  };
  const auto takes_images = [&](ImageModel::Task task) {
    return model.image && (task == ImageModel::TASK_UNSPECIFIED || model.image->task() == task);
  };
  return (!ability.text || takes_text(*ability.text)) &&
         (!ability.image || takes_images(*ability.image));
}

// For a model that takes text, images or both.
std::string DescribeTasks(const ModelVersion& model) {
  const TextModel* text = model.text_model();
  std::vector<std::string_view> verbs;
  if (text != nullptr) {
    verbs.push_back(VerbOf(text->task()));
    for (const int task : text->other_tasks()) {
      verbs.push_back(VerbOf(static_cast<TextModel::Task>(task)));
    }
  }
  if (model.image) verbs.push_back(VerbOf(model.image->task()));
  const bool bare =
      text != nullptr && !model.image &&
      (text->task() == TextModel::TASK_UNSPECIFIED || text->task() == TextModel::EMBED_TOKENS);
  if (bare && text->task() == TextModel::EMBED_TOKENS) verbs.insert(verbs.begin(), "tokenize");
  if (bare) {
    return "it has neither a head nor a pooling, so it can only " + absl::StrJoin(verbs, " and ");
  }
  return "it is made to " + absl::StrJoin(verbs, ", and to ");
}

std::string WhyNoText(const ModelVersion& model) {
  std::string why(model.import_error.message());
  if (model.image) {
    return absl::StrCat("it takes only images", why.empty() ? "" : absl::StrCat(" (", why, ")"),
                        ", and ", DescribeTasks(model), "; ", kHowToSendImages);
  }
  if (!why.empty()) return why;
  return "it takes no text, which needs a tokenizer and `text` in its manifest; `kiln init` writes "
         "that for a Hugging Face folder";
}

std::string WhyNoImages(const ModelVersion& model) {
  if (!model.image_error.ok()) return std::string(model.image_error.message());
  if (model.text_model() != nullptr) return "it takes only text, and " + DescribeTasks(model);
  return "it takes no images, which needs `image` in its manifest; `kiln init` writes that for a "
         "Hugging Face folder that has a preprocessor";
}

absl::Status CheckCanDo(const ModelVersion& model, const Ability& ability) {
  if (CanDo(model, ability)) return absl::OkStatus();
  const std::string why = ability.image && !model.image                   ? WhyNoImages(model)
                          : ability.text && model.text_model() == nullptr ? WhyNoText(model)
                                                                          : DescribeTasks(model);
  return absl::FailedPreconditionError(
      absl::StrCat("model ", Quoted(model.name), " cannot ", VerbOf(ability), ": ", why));
}

absl::StatusOr<std::string> NameOfOnlyModel(const Repository& repository, const Ability& ability) {
  const Repository::Table table = repository.List();
  std::vector<std::string_view> made_for;
  std::vector<std::string_view> able;
  // A model that does not serve may be the one that the caller means.
  bool all_serve = true;
  bool loading = false;
  bool some_take_images = false;
  for (const auto& [name, versions] : table) {
    const auto newest = std::ranges::find_if(
        versions, [](const auto& each) { return each.second.model != nullptr; });
    if (newest == versions.end()) {
      all_serve = false;
      loading |=
          std::ranges::any_of(versions, [](const auto& each) { return each.second.loading; });
      continue;
    }
    const ModelVersion& model = *newest->second.model;
    if (IsMadeFor(model, ability)) made_for.push_back(name);
    if (CanDo(model, ability)) able.push_back(name);
    some_take_images |= model.image.has_value();
  }
  if (made_for.empty() && all_serve) made_for = able;
  if (made_for.size() == 1 && !loading) return std::string(made_for.front());
  if (made_for.size() > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the request must name a model, since several ",
        ability.text == TextModel::TASK_UNSPECIFIED ? "take text" : "can " + VerbOf(ability), ": ",
        ListNames(made_for)));
  }
  // Its own error says more.
  if (table.size() == 1) return table.begin()->first;
  if (loading) {
    return absl::UnavailableError("the request names no model, and one is still loading");
  }
  const bool may_mean_images =
      some_take_images && !ability.image &&
      (ability.text == TextModel::EMBED || ability.text == TextModel::CLASSIFY);
  return absl::NotFoundError(
      absl::StrCat("no model that serves is made to ", VerbOf(ability),
                   may_mean_images ? absl::StrCat(" text; for an image, ", kHowToSendImages) : ""));
}

}  // namespace

bool CanDo(const ModelVersion& model, const Ability& ability) {
  return IsMadeFor(model, ability) || (ability.text == TextModel::CLASSIFY &&
                                       IsMadeFor(model, {TextModel::RERANK, ability.image}));
}

absl::StatusOr<ModelHandle> ChooseModel(const Repository& repository, std::string_view name,
                                        std::optional<int64_t> version, const Ability& ability) {
  std::string only;
  if (name.empty()) {
    ABSL_ASSIGN_OR_RETURN(only, NameOfOnlyModel(repository, ability));
  }
  ABSL_ASSIGN_OR_RETURN(ModelHandle model, repository.Find(name.empty() ? only : name, version));
  ABSL_RETURN_IF_ERROR(CheckCanDo(*model, ability));
  return model;
}

}  // namespace kiln
