#include "client/cli/commands/task_job.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"
#include "kiln/internal/input_positions.h"

namespace kiln {
namespace {

constexpr int kFirstPieceTexts = 16;
constexpr int kFirstPieceImages = 4;
constexpr int kMostPieceInputs = 256;

// Keeps a piece to about a second, so that the progress moves and --timeout suits any model.
int NextPieceInputs(int most, absl::Duration last) {
  if (last > absl::Seconds(2)) return std::max(most / 2, 1);
  return last < absl::Milliseconds(500) ? std::min(most * 2, kMostPieceInputs) : most;
}

// A flag that was given and that only texts have, or null.
const char* FlagForTexts(const TextSettings& settings) {
  if (settings.prompt_name) return "--prompt-name";
  if (settings.prompt) return settings.prompt->empty() ? "--no-prompt" : "--prompt";
  if (settings.truncate) return *settings.truncate ? "--truncate" : "--no-truncate";
  if (settings.max_tokens) return "--max-tokens";
  return settings.cut_side == v1::TextModel::SIDE_UNSPECIFIED ? nullptr : "--cut-side";
}

}  // namespace

absl::StatusOr<InputKind> ChooseInputKind(const Client& client, const TaskArguments& arguments,
                                          v1::TextModel::Task text_task,
                                          v1::ImageModel::Task image_task) {
  if (arguments.text) return InputKind::kStatedTexts;
  if (arguments.image) return InputKind::kImages;
  v1::DescribeRequest request;
  request.set_model(arguments.model);
  if (arguments.version) request.set_version(*arguments.version);
  v1::DescribeResponse model;
  // Describe() would ask the pinned replica, which may not be ready when another is.
  ABSL_RETURN_IF_ERROR(client.Call("/kiln.v1.Models/Describe", request, model));
  const bool with_texts = model.text().task() == text_task ||
                          std::ranges::count(model.text().other_tasks(), text_task) > 0;
  if (model.image().task() == image_task) {
    return with_texts ? InputKind::kTextsOrImages : InputKind::kImages;
  }
  if (with_texts || (model.has_text() && !model.has_image())) return InputKind::kTexts;
  // The server will refuse, and its reason must be about what the user meant.
  return model.has_image() && !model.has_text() ? InputKind::kImages : InputKind::kTextsOrImages;
}

TaskJob::TaskJob(const TaskArguments& arguments, const Form& form)
    : arguments_(arguments), form_(form) {
  if (!arguments.json) return;
  unprinted_ = form.list == nullptr ? "{" : absl::StrCat("{\"", form.list, "\": [");
}

absl::Status TaskJob::Read(int most, TaskPiece& piece) {
  ABSL_RETURN_IF_ERROR(input_->Read(most, piece));
  const char* flag = FlagForTexts(arguments_.settings);
  if (!piece.has_images || flag == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(flag, " is for texts, but these are images"));
}

std::string TaskJob::NameOf(const TaskPiece& piece, int64_t position) const {
  if (piece.has_images && position < std::ssize(piece.words)) return Quoted(piece.words[position]);
  return input_->NameOf(piece.first + position);
}

absl::Status TaskJob::Explain(const absl::Status& failure, const TaskPiece& piece) const {
  if (absl::IsNotFound(failure) && piece.first > 0) {
    return About(absl::StrCat("version ", version_, " stopped serving before ", NameOf(piece, 0),
                              ", and another's results would not match"),
                 failure);
  }
  return client_internal::RenameInputs(
      failure, [&](std::string_view /*list*/, int64_t at) { return NameOf(piece, at); });
}

void TaskJob::Note(const v1::TextReport& report, const TaskPiece& piece) {
  model_ = report.model();
  version_ = report.version();
  tokens_ += report.tokens();
  for (const int32_t position : report.truncated()) truncated_.push_back(piece.first + position);
  for (const std::string& each : report.warnings()) {
    std::string warning = client_internal::RenameInputs(
        each, [&](std::string_view /*list*/, int64_t at) { return NameOf(piece, at); });
    if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(std::move(warning));
  }
}

absl::Status TaskJob::Run(
    absl::FunctionRef<absl::StatusOr<v1::TextReport>(const TaskPiece&)> send) {
  const std::vector<std::string>& words = arguments_.words;
  std::vector<std::string> inputs(words.begin() + (form_.has_query ? 1 : 0), words.end());
  ABSL_ASSIGN_OR_RETURN(input_, TaskInput::Open(std::move(inputs), arguments_.file, form_.kind));
  const std::optional<int64_t> total = input_->total();
  TaskPiece piece;
  piece.model = arguments_.model;
  piece.options.version = arguments_.version;
  const bool only_texts = form_.kind == InputKind::kTexts || form_.kind == InputKind::kStatedTexts;
  int most = only_texts ? kFirstPieceTexts : kFirstPieceImages;
  ABSL_RETURN_IF_ERROR(Read(most, piece));
  // It would draw over what is being typed.
  std::optional<Progress> progress;
  if (!input_->IsTerminal()) progress.emplace(form_.stage);
  do {
    const absl::Time start = absl::Now();
    const absl::StatusOr<v1::TextReport> report = send(piece);
    if (!report.ok()) return Explain(report.status(), piece);
    most = NextPieceInputs(most, absl::Now() - start);
    Note(*report, piece);
    absl::Status printed;
    if (progress) {
      progress->Show(absl::StrCat(form_.stage, ", ", input_->count(),
                                  total ? absl::StrCat(" of ", *total) : "", " done"));
      progress->PrintAbove([&] { printed = Flush(); });
    } else {
      printed = Flush();
    }
    ABSL_RETURN_IF_ERROR(printed);
    piece.model = model_;
    piece.options.version = version_;
    ABSL_RETURN_IF_ERROR(Read(most, piece));
  } while (!piece.words.empty());
  return absl::OkStatus();
}

void TaskJob::Add(std::string_view result) {
  if (arguments_.json) {
    absl::StrAppend(&unprinted_, results_++ > 0 ? ",\n" : "\n", result);
  } else {
    absl::StrAppend(&unprinted_, result, "\n");
  }
}

absl::Status TaskJob::Flush() {
  const size_t whole = unprinted_.rfind('\n') + 1;
  std::cout << std::string_view(unprinted_).substr(0, whole);
  unprinted_.erase(0, whole);
  if (std::cout.flush()) return absl::OkStatus();
  return absl::DataLossError("cannot write to standard output");
}

std::string TaskJob::CutWarning() const {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> names(std::min(truncated_.size(), kMostNamed));
  for (size_t i = 0; i < names.size(); ++i) names[i] = input_->NameOf(truncated_[i]);
  const size_t more = truncated_.size() - names.size();
  return absl::StrCat("the limit on tokens cut ", absl::StrJoin(names, ", "),
                      more > 0 ? absl::StrCat(" and ", more, " more") : "",
                      "; --no-truncate fails instead");
}

absl::Status TaskJob::Finish(std::string_view members) {
  if (!truncated_.empty()) warnings_.push_back(CutWarning());
  for (std::string& warning : input_->Warnings()) warnings_.push_back(std::move(warning));
  if (arguments_.json) {
    const auto quote = [](std::string* out, const std::string& each) { *out += JsonString(each); };
    absl::StrAppend(&unprinted_, form_.list == nullptr ? "" : "],\n", members, R"("model": )",
                    JsonString(model_), R"(, "version": )", version_, R"(, "tokens": )", tokens_,
                    R"(, "truncated": [)", absl::StrJoin(truncated_, ", "), R"(], "warnings": [)",
                    absl::StrJoin(warnings_, ", ", quote), "]}\n");
  }
  ABSL_RETURN_IF_ERROR(Flush());
  for (const std::string& warning : warnings_) Warn(warning);
  return absl::OkStatus();
}

}  // namespace kiln
