#include "core/model/text_check.h"

#include <utf8_validity.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/model/text_tasks.h"

namespace kiln {
namespace {

using v1::TextModel;

absl::Status CheckTextFields(const TextModel& text) {
  constexpr int64_t kMostTokens = 1 << 20;
  if (!TextModel::Task_IsValid(text.task()) || !TextModel::Side_IsValid(text.cut_side()) ||
      !TextModel::Activation_IsValid(text.classify_activation()) ||
      !TextModel::Activation_IsValid(text.rerank_activation())) {
    return Invalid("its task, cut_side or an activation is a number that has no name");
  }
  for (const int task : text.other_tasks()) {
    if (!TextModel::Task_IsValid(task) || task == TextModel::TASK_UNSPECIFIED) {
      return Invalid("other_tasks has the number ", task, ", which is no task");
    }
    if (task == text.task() || std::ranges::count(text.other_tasks(), task) > 1) {
      return Invalid("it has the task ", TextModel::Task_Name(task), " twice");
    }
  }
  if (text.max_tokens() < 1 || text.max_tokens() > kMostTokens) {
    return Invalid("max_tokens must be from 1 to ", kMostTokens, ", but is ", text.max_tokens());
  }
  if (DoesTextTask(text, TextModel::ANSWER) && text.cut_side() == TextModel::LEFT) {
    return Invalid("the task ANSWER reads a passage from its start, so cut_side cannot be LEFT");
  }
  if (!text.default_prompt().empty() && !text.prompts().contains(text.default_prompt())) {
    return Invalid("default_prompt ", Quoted(text.default_prompt()), " is not among the prompts");
  }
  const auto is_text = [](std::string_view bytes) {
    return utf8_range::IsStructurallyValid(bytes);
  };
  const auto are_texts = [&](const auto& pair) {
    return is_text(pair.first) && is_text(pair.second);
  };
  if (std::ranges::all_of(text.labels(), is_text) && std::ranges::all_of(text.pooling(), is_text) &&
      std::all_of(text.prompts().begin(), text.prompts().end(), are_texts)) {
    return absl::OkStatus();
  }
  return Invalid("its labels, prompts and pooling must be UTF-8");
}

absl::Status CheckTextInputs(const NamedSpecs& inputs) {
  constexpr std::string_view kNames[] = {"input_ids", "attention_mask", "token_type_ids",
                                         "pooling_mask"};
  const TensorSpec wanted = {DType::kInt64, {kUnknownSize, kUnknownSize}};
  for (const auto& [name, spec] : inputs) {
    if (std::ranges::count(kNames, name) == 0) {
      return Invalid("the graph has the input ", Quoted(name), ", but a text gives only ",
                     ListNames({std::begin(kNames), std::end(kNames)}));
    }
    if (spec != wanted)
      return Invalid("input ", Quoted(name), " must be ", wanted, ", but is ", spec);
  }
  for (const std::string_view name : {kNames[0], kNames[1]}) {
    if (!inputs.contains(name)) return Invalid("the graph needs the input ", Quoted(name));
  }
  return absl::OkStatus();
}

// With kUnknownSize where any size will do.
Named<Shape> ShapesOfTask(TextModel::Task task, int64_t batch, int64_t length, int64_t labels) {
  switch (task) {
    case TextModel::EMBED:
      return {{"sentence_embedding", {batch, kUnknownSize}}};
    case TextModel::RERANK:
      return {{"logits", {batch, 1}}};
    case TextModel::CLASSIFY:
      return {{"logits", {batch, labels}}};
    case TextModel::TAG:
      return {{"logits", {batch, length, labels}}};
    case TextModel::ANSWER:
      return {{"start_logits", {batch, length}}, {"end_logits", {batch, length}}};
    case TextModel::EMBED_SPARSE:
      return {{"sparse_embedding", {batch, kUnknownSize}}};
    case TextModel::EMBED_TOKENS:
      return {{"last_hidden_state", {batch, length, kUnknownSize}}};
    default:
      return {};
  }
}

absl::Status CheckLabelCount(const TextModel& text) {
  if (DoesTextTask(text, TextModel::CLASSIFY) || DoesTextTask(text, TextModel::TAG)) {
    return absl::OkStatus();
  }
  const int most = DoesTextTask(text, TextModel::RERANK) ? 1 : 0;
  if (text.labels_size() <= most) return absl::OkStatus();
  return Invalid("it has ", text.labels_size(), " labels, but its task takes ", most);
}

absl::Status CheckTextRun(const CompiledGraph& graph, TextModel::Task task, int64_t batch,
                          int64_t length, const OpLimits& limits) {
  const TextModel& text = graph.manifest().text();
  NamedSpecs inputs = graph.inputs();
  for (auto& input : inputs) input.value.shape = {batch, length};
  const absl::StatusOr<Plan> plan = graph.MakePlan(inputs, {}, limits);
  if (!plan.ok()) {
    return Invalid("the graph must run any number of texts of up to max_tokens, but not ", batch,
                   " of ", length, " tokens: ", plan.status().message());
  }
  const NamedSpecs outputs = plan->OutputSpecs();
  const int64_t labels = text.labels().empty() ? kUnknownSize : text.labels_size();
  for (const auto& [name, shape] : ShapesOfTask(task, batch, length, labels)) {
    const TensorSpec* output = outputs.Find(name);
    if (output->dtype != DType::kFp32 || !std::ranges::equal(output->shape, shape, SizesMatch) ||
        output->elements() == 0) {
      return Invalid("for inputs of ", FormatShape(Shape{batch, length}),
                     ", the task and the labels ", "need ", Quoted(name), " as ",
                     TensorSpec{DType::kFp32, shape}, ", but it is ", *output);
    }
    if (task != TextModel::ANSWER && graph.outputs().at(name).shape.back() == kUnknownSize) {
      return Invalid("the last size of output ", Quoted(name), " must not depend on the texts");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const CompiledGraph*> FindTextSignature(const Signatures& signatures,
                                                       TextModel::Task task) {
  const std::vector<std::string> names = OutputsOfTextTask(task);
  const NamedSpecs& offered = signatures.all().back()->outputs();
  for (const std::string& name : names) {
    if (offered.contains(name)) continue;
    return Invalid("the task ", TextModel::Task_Name(task), " needs the output ", Quoted(name),
                   ", but the graph has ", ListNames(offered.names()));
  }
  // Without a task, callers send the tokens themselves, to whichever signature takes them.
  for (const auto& graph : signatures.all()) {
    if (names.empty() && graph->inputs().contains("input_ids")) return graph.get();
  }
  return signatures.With(names);
}

absl::Status CheckTextTask(const Signatures& signatures, TextModel::Task task,
                           const OpLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const CompiledGraph* graph, FindTextSignature(signatures, task));
  const absl::Status inputs = CheckTextInputs(graph->inputs());
  if (!inputs.ok() && signatures.all().size() > 1) {
    return About(absl::StrCat("in the signature of ", ListNames(graph->outputs().names())), inputs);
  }
  ABSL_RETURN_IF_ERROR(inputs);
  const int64_t most = graph->manifest().text().max_tokens();
  for (const IndexLimit& limit : graph->index_limits()) {
    if (limit.axis != 1 || limit.count >= most) continue;
    return Invalid("max_tokens is ", most, ", but the graph has positions for ", limit.count);
  }
  // The shortest text is two special tokens. An odd length shows a graph that needs a multiple.
  for (const auto& [batch, length] : {std::pair<int64_t, int64_t>{1, 2}, {2, 3}, {5, most}}) {
    ABSL_RETURN_IF_ERROR(CheckTextRun(*graph, task, batch, std::min(length, most), limits));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> OutputsOfTextTask(TextModel::Task task) {
  const std::vector<std::string_view> names = ShapesOfTask(task, 1, 1, 1).names();
  return {names.begin(), names.end()};
}

absl::Status CheckTextModel(const Signatures& signatures, const OpLimits& limits) {
  const TextModel& text = signatures.all().front()->manifest().text();
  ABSL_RETURN_IF_ERROR(CheckTextFields(text));
  ABSL_RETURN_IF_ERROR(CheckLabelCount(text));
  ABSL_RETURN_IF_ERROR(CheckTextTask(signatures, text.task(), limits));
  for (const int task : text.other_tasks()) {
    ABSL_RETURN_IF_ERROR(CheckTextTask(signatures, static_cast<TextModel::Task>(task), limits));
  }
  return absl::OkStatus();
}

absl::Status CheckTextLimit(const TextModel& text, const Tokenizer& tokenizer) {
  std::optional<std::string_view> pair;
  if (DoesTextTask(text, TextModel::RERANK) || DoesTextTask(text, TextModel::ANSWER)) pair = "";
  return About("max_tokens",
               tokenizer.Encode("", pair, {.max_tokens = text.max_tokens()}).status());
}

}  // namespace kiln
