#include "client/cli/commands/text_job.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"
#include "kiln/internal/text_positions.h"

namespace kiln {
namespace {

constexpr int kFirstPieceTexts = 16;
constexpr int kMostPieceTexts = 256;
constexpr size_t kMostPieceBytes = 1 << 20;

// Keeps a piece to about a second, so that the progress moves and --timeout suits any model.
int NextPieceTexts(int most, absl::Duration last) {
  if (last > absl::Seconds(2)) return std::max(most / 2, 1);
  return last < absl::Milliseconds(500) ? std::min(most * 2, kMostPieceTexts) : most;
}

}  // namespace

void AddTextFlags(CommandLine& line, CLI::App& command, TextArguments& arguments,
                  const char* query) {
  AddModelName(command, arguments.model);
  line.words[&command] = &arguments.words;
  if (query != nullptr) {
    command.add_option(query)
        ->description(absl::StrCat("The ", query))
        ->type_name("TEXT")
        ->required();
  }
  CLI::Option* texts =
      command.add_option("texts", "The texts. Default, or -: the lines of standard input")
          ->type_name("TEXT")
          ->expected(1, -1);
  command.add_option("--file", arguments.file, "Read a text from each line of this UTF-8 file")
      ->type_name("FILE")
      ->excludes(texts);
  AddVersionFlag(command, arguments.version);
  AddJsonFlag(command, arguments.json);

  TextSettings& settings = arguments.settings;
  CLI::Option* named =
      command.add_option("--prompt-name", settings.prompt_name, "One of the model's prompts")
          ->type_name("NAME");
  CLI::Option* prompt =
      command.add_option("--prompt", settings.prompt, "A prefix, such as 'query: '")
          ->excludes(named);
  command
      .add_flag_callback(
          "--no-prompt", [&settings] { settings.prompt = ""; }, "Leave out the default prompt")
      ->excludes(named, prompt);
  command.add_flag("--truncate,!--no-truncate", settings.truncate,
                   "Cut a text that is past the limit, or fail. Default: cut, but not to tokenize");
  command
      .add_option_function<std::string>(
          "--cut-side",
          [&settings](const std::string& side) {
            settings.cut_side = side == "left" ? v1::TextModel::LEFT : v1::TextModel::RIGHT;
          },
          "The end that is cut. Default: the model's")
      ->check(CLI::IsMember({"left", "right"}));
  command.add_option("--max-tokens", settings.max_tokens, "A lower limit than the model's")
      ->type_name("N");
}

TextJob::TextJob(const TextArguments& arguments, const Form& form)
    : arguments_(arguments),
      form_(form),
      words_(arguments.words.begin() + (form.has_query ? 1 : 0), arguments.words.end()) {
  if (!arguments.json) return;
  unprinted_ = form.list == nullptr ? "{" : absl::StrCat("{\"", form.list, "\": [");
}

absl::Status TextJob::OpenInput() {
  const bool is_dash = words_.size() == 1 && words_.front() == "-";
  if (words_.empty() && !arguments_.file && isatty(STDIN_FILENO) != 0) {
    return absl::InvalidArgumentError("there are no texts; give them, or --file, or pipe them in");
  }
  if (words_.empty() || is_dash) {
    ABSL_ASSIGN_OR_RETURN(lines_, LineReader::Open(arguments_.file.value_or("-")));
  } else if (std::error_code ignored; std::filesystem::is_regular_file(words_.front(), ignored)) {
    warnings_.push_back(absl::StrCat(Quoted(words_.front()),
                                     " was taken as a text; --file reads the file of that name"));
  }
  return absl::OkStatus();
}

absl::Status TextJob::ReadPiece(int most, TextPiece& piece) {
  piece.first = texts_;
  piece.texts.clear();
  for (size_t bytes = 0; std::ssize(piece.texts) < most && bytes < kMostPieceBytes; ++texts_) {
    std::optional<std::string> text;
    if (lines_ == nullptr) {
      if (texts_ < std::ssize(words_)) text = words_[texts_];
    } else if (piece.texts.empty() || lines_->IsReady()) {
      // A pipe's writer may be waiting for the results of what it has written.
      ABSL_ASSIGN_OR_RETURN(text, lines_->Next());
      if (text && absl::StripAsciiWhitespace(*text).empty()) ++blank_lines_;
    }
    if (!text) break;
    bytes += text->size();
    piece.texts.push_back(*std::move(text));
  }
  return absl::OkStatus();
}

std::string TextJob::NameOf(int64_t position) const {
  return absl::StrCat(lines_ == nullptr ? "text " : "line ", position + 1);
}

absl::Status TextJob::Explain(const absl::Status& failure, const TextPiece& piece) const {
  if (absl::IsNotFound(failure) && piece.first > 0) {
    return About(absl::StrCat("version ", version_, " stopped serving before ", NameOf(piece.first),
                              ", and another's results would not match"),
                 failure);
  }
  return client_internal::RenameTexts(
      failure, [&](std::string_view /*list*/, int64_t at) { return NameOf(piece.first + at); });
}

void TextJob::Note(const v1::TextReport& report, const TextPiece& piece) {
  model_ = report.model();
  version_ = report.version();
  tokens_ += report.tokens();
  for (const int32_t position : report.truncated()) truncated_.push_back(piece.first + position);
  for (const std::string& each : report.warnings()) {
    std::string warning = client_internal::RenameTexts(
        each, [&](std::string_view /*list*/, int64_t at) { return NameOf(piece.first + at); });
    if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(std::move(warning));
  }
}

absl::Status TextJob::Run(
    absl::FunctionRef<absl::StatusOr<v1::TextReport>(const TextPiece&)> send) {
  ABSL_RETURN_IF_ERROR(OpenInput());
  const std::optional<int64_t> total = lines_ == nullptr ? std::ssize(words_) : lines_->total();
  TextPiece piece{.model = arguments_.model, .options = {.version = arguments_.version}};
  int most = kFirstPieceTexts;
  ABSL_RETURN_IF_ERROR(ReadPiece(most, piece));
  // It would draw over what is being typed.
  std::optional<Progress> progress;
  if (lines_ == nullptr || !lines_->IsTerminal()) progress.emplace(form_.stage);
  do {
    const absl::Time start = absl::Now();
    const absl::StatusOr<v1::TextReport> report = send(piece);
    if (!report.ok()) return Explain(report.status(), piece);
    most = NextPieceTexts(most, absl::Now() - start);
    Note(*report, piece);
    absl::Status printed;
    if (progress) {
      progress->Show(absl::StrCat(form_.stage, ", ", texts_,
                                  total ? absl::StrCat(" of ", *total) : "", " done"));
      progress->PrintAbove([&] { printed = Flush(); });
    } else {
      printed = Flush();
    }
    ABSL_RETURN_IF_ERROR(printed);
    piece.model = model_;
    piece.options.version = version_;
    ABSL_RETURN_IF_ERROR(ReadPiece(most, piece));
  } while (!piece.texts.empty());
  return absl::OkStatus();
}

void TextJob::Add(std::string_view result) {
  if (arguments_.json) {
    absl::StrAppend(&unprinted_, results_++ > 0 ? ",\n" : "\n", result);
  } else {
    absl::StrAppend(&unprinted_, result, "\n");
  }
}

absl::Status TextJob::Flush() {
  const size_t whole = unprinted_.rfind('\n') + 1;
  std::cout << std::string_view(unprinted_).substr(0, whole);
  unprinted_.erase(0, whole);
  if (std::cout.flush()) return absl::OkStatus();
  return absl::DataLossError("cannot write to standard output");
}

std::string TextJob::CutWarning() const {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> names(std::min(truncated_.size(), kMostNamed));
  for (size_t i = 0; i < names.size(); ++i) names[i] = NameOf(truncated_[i]);
  const size_t more = truncated_.size() - names.size();
  return absl::StrCat("the limit on tokens cut ", absl::StrJoin(names, ", "),
                      more > 0 ? absl::StrCat(" and ", more, " more") : "",
                      "; --no-truncate fails instead");
}

absl::Status TextJob::Finish(std::string_view members) {
  if (!truncated_.empty()) warnings_.push_back(CutWarning());
  if (texts_ == 0) warnings_.emplace_back("the input has no lines");
  if (blank_lines_ > 0) {
    warnings_.push_back(absl::StrCat("each blank line counts as a text, and there ",
                                     blank_lines_ == 1 ? "was " : "were ", blank_lines_));
  }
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
