#include "core/tasks/text_model.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

using v1::TextModel;

// Completes "a model that can".
std::string_view VerbOf(TextModel::Task task) {
  switch (task) {
    case TextModel::EMBED:
      return "embed";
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

bool IsMadeFor(const TextModel& text, TextModel::Task task) {
  return task == TextModel::TASK_UNSPECIFIED || text.task() == task;
}

bool CanDo(const TextModel& text, TextModel::Task task) {
  return IsMadeFor(text, task) || (text.task() == TextModel::RERANK && task == TextModel::CLASSIFY);
}

absl::Status CheckCanDo(const ModelVersion& model, TextModel::Task task) {
  const TextModel* text = model.text_model();
  if (text != nullptr && CanDo(*text, task)) return absl::OkStatus();
  std::string why;
  if (!model.import_error.ok()) {
    why = model.import_error.message();
  } else if (text == nullptr) {
    why =
        "it takes no text, which needs a tokenizer and `text` in its manifest; `kiln init` writes "
        "that for a Hugging Face folder";
  } else if (text->task() == TextModel::TASK_UNSPECIFIED) {
    why = "it has neither a head nor a pooling, so it can only tokenize";
  } else {
    why = absl::StrCat("it is made to ", VerbOf(text->task()));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("model ", Quoted(model.name), " cannot ", VerbOf(task), ": ", why));
}

absl::StatusOr<std::string> NameOfOnlyModel(const Repository& repository, TextModel::Task task) {
  const Repository::Table table = repository.List();
  std::vector<std::string_view> made_for;
  std::vector<std::string_view> able;
  // A model that does not serve may be the one that the caller means.
  bool all_serve = true;
  bool loading = false;
  for (const auto& [name, versions] : table) {
    const auto newest = std::ranges::find_if(
        versions, [](const auto& each) { return each.second.model != nullptr; });
    if (newest == versions.end()) {
      all_serve = false;
      loading |=
          std::ranges::any_of(versions, [](const auto& each) { return each.second.loading; });
    } else if (const TextModel* text = newest->second.model->text_model()) {
      if (IsMadeFor(*text, task)) made_for.push_back(name);
      if (CanDo(*text, task)) able.push_back(name);
    }
  }
  if (made_for.empty() && all_serve) made_for = able;
  if (made_for.size() == 1 && !loading) return std::string(made_for.front());
  if (made_for.size() > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the request must name a model, since several ",
        task == TextModel::TASK_UNSPECIFIED ? "take text" : absl::StrCat("can ", VerbOf(task)),
        ": ", ListNames(made_for)));
  }
  // Its own error says more.
  if (table.size() == 1) return table.begin()->first;
  if (loading)
    return absl::UnavailableError("the request names no model, and one is still loading");
  return absl::NotFoundError(absl::StrCat("no model that serves is made to ", VerbOf(task)));
}

}  // namespace

absl::StatusOr<ModelHandle> FindTextModel(const Repository& repository, std::string_view name,
                                          std::optional<int64_t> version, TextModel::Task task) {
  std::string only;
  if (name.empty()) {
    ABSL_ASSIGN_OR_RETURN(only, NameOfOnlyModel(repository, task));
  }
  ABSL_ASSIGN_OR_RETURN(ModelHandle model, repository.Find(name.empty() ? only : name, version));
  ABSL_RETURN_IF_ERROR(CheckCanDo(*model, task));
  return model;
}

}  // namespace kiln
