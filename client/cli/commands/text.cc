// kiln rerank, tag, answer and tokenize.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/task_job.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/text_results.h"

namespace kiln {
namespace {

constexpr std::string_view kRerankHelp = R"(
Prints a line for each text, the best first: its score, its number and itself.

Examples:
  kiln rerank ms-marco-MiniLM-L6-v2 'What fires clay?' 'A kiln does.' 'It rains.'
  kiln rerank ms-marco-MiniLM-L6-v2 'What fires clay?' --file lines.txt --top-k 5)";

constexpr std::string_view kTagHelp = R"(
Prints a line for each entity: its text's number, its label and score, its start
and end in characters, and itself.

Example:
  kiln tag bert-base-NER 'Bricks from London were sold in Berlin.')";

constexpr std::string_view kAnswerHelp = R"(
Prints a line for each answer: its text's number, its score, its start and end in
characters, and itself.

Example:
  kiln answer squad 'What fires clay?' 'A kiln fires clay.')";

constexpr std::string_view kTokenizeHelp = R"(
Prints a line for each text: its tokens' ids, and their spellings.

Example:
  kiln tokenize all-MiniLM-L6-v2 'A kiln fires clay.')";

struct RerankArguments : TaskArguments {
  std::optional<int32_t> top_k;
  v1::Scores scores = v1::SCORES_UNSPECIFIED;
};

struct TagArguments : TaskArguments {
  std::string aggregation = "simple";
  bool keep_outside = false;
};

struct AnswerArguments : TaskArguments {
  AnswerSettings answer;
};

struct TokenizeArguments : TaskArguments {
  bool no_special_tokens = false;
};

struct RankedText {
  float score;
  int64_t index;
  // Empty if it will not be printed.
  std::string text;
};

// Equal scores keep their order.
void KeepBestTexts(std::optional<int32_t> top_k, std::vector<RankedText>& ranking) {
  std::ranges::stable_sort(ranking, std::greater(), [](const RankedText& each) {
    return std::isnan(each.score) ? -std::numeric_limits<float>::infinity() : each.score;
  });
  if (top_k && *top_k < std::ssize(ranking)) ranking.resize(*top_k);
}

absl::Status RunRerank(const Client& client, const RerankArguments& arguments) {
  const RerankSettings settings{arguments.top_k, arguments.scores, arguments.settings};
  std::vector<RankedText> ranking;
  TaskJob job(arguments, {.stage = "reranking", .has_query = true});
  const auto send = [&](const TaskPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(
        const v1::RerankResponse response,
        client.Rerank(piece.model, arguments.words.front(), piece.words, settings, piece.options));
    for (const v1::RerankResponse::Result& result : response.results()) {
      ranking.push_back({result.score(), piece.first + result.index(),
                         arguments.json ? "" : piece.words.at(result.index())});
    }
    if (settings.top_k && std::ssize(ranking) / 2 > *settings.top_k) {
      KeepBestTexts(settings.top_k, ranking);
    }
    return response.report();
  };
  ABSL_RETURN_IF_ERROR(job.Run(send));
  KeepBestTexts(settings.top_k, ranking);
  for (const auto& [score, index, text] : ranking) {
    job.Add(arguments.json
                ? absl::StrCat(R"({"index":)", index, R"(,"score":)", FormatScore(score), "}")
                : RankedRow(score, index + 1, text));
  }
  return job.Finish();
}

// Runs a command whose response, which `call` gives for a piece, has a result for each text.
template <typename Call>
absl::Status PrintEachResult(const TaskArguments& arguments, const TaskJob::Form& form, Call call) {
  TaskJob job(arguments, form);
  const auto send = [&](const TaskPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(const auto response, call(piece));
    for (int i = 0; i < response.results_size(); ++i) {
      const auto& result = response.results(i);
      if (arguments.json) {
        ABSL_ASSIGN_OR_RETURN(const std::string json, MessageJson(result, /*one_line=*/true));
        job.Add(json);
        continue;
      }
      for (const std::string& row : ResultRows(result, piece.first + i + 1)) {
        job.Add(row);
      }
    }
    return response.report();
  };
  ABSL_RETURN_IF_ERROR(job.Run(send));
  return job.Finish();
}

std::map<std::string, v1::TagRequest::Aggregation> Aggregations() {
  return {{"none", v1::TagRequest::NONE},
          {"simple", v1::TagRequest::SIMPLE},
          {"first", v1::TagRequest::FIRST},
          {"average", v1::TagRequest::AVERAGE},
          {"max", v1::TagRequest::MAX}};
}

absl::Status RunTag(const Client& client, const TagArguments& arguments) {
  const TagSettings settings{Aggregations().at(arguments.aggregation), arguments.keep_outside,
                             arguments.settings};
  return PrintEachResult(arguments, {"tagging"}, [&](const TaskPiece& piece) {
    return client.Tag(piece.model, piece.words, settings, piece.options);
  });
}

absl::Status RunAnswer(const Client& client, const AnswerArguments& arguments) {
  AnswerSettings settings = arguments.answer;
  settings.text = arguments.settings;
  const TaskJob::Form form{.stage = "answering", .has_query = true};
  return PrintEachResult(arguments, form, [&](const TaskPiece& piece) {
    return client.Answer(piece.model, arguments.words.front(), piece.words, settings,
                         piece.options);
  });
}

absl::Status RunTokenize(const Client& client, const TokenizeArguments& arguments) {
  const TokenizeSettings settings{.add_special_tokens = !arguments.no_special_tokens,
                                  .text = arguments.settings};
  return PrintEachResult(arguments, {"tokenizing"}, [&](const TaskPiece& piece) {
    return client.Tokenize(piece.model, piece.words, settings, piece.options);
  });
}

}  // namespace

void AddRerankCommand(CommandLine& line) {
  const auto [rerank, arguments] = AddServerCommand(
      line, {"rerank", "Order texts by how well they fit a query", kRerankHelp}, RunRerank);
  AddTaskFlags(line, rerank, arguments, "query");
  AddCountFlag(rerank, "--top-k", arguments.top_k, "Print only the best texts. Default: all");
  AddScoreFlags(rerank, arguments.scores);
}

void AddTagCommand(CommandLine& line) {
  const auto [tag, arguments] =
      AddServerCommand(line, {"tag", "Find entities in texts", kTagHelp}, RunTag);
  AddTaskFlags(line, tag, arguments);
  tag.add_option("--aggregation", arguments.aggregation, "How tokens are joined into entities")
      ->capture_default_str()
      ->check(CLI::IsMember(Aggregations()));
  tag.add_flag("--keep-outside", arguments.keep_outside, "Also print what has the label O");
}

void AddAnswerCommand(CommandLine& line) {
  const auto [answer, arguments] = AddServerCommand(
      line, {"answer", "Find the answer to a question in texts", kAnswerHelp}, RunAnswer);
  AddTaskFlags(line, answer, arguments, "question");
  AddCountFlag(answer, "--top-k", arguments.answer.top_k, "The answers of each text. Default: 1");
  AddCountFlag(answer, "--max-answer-tokens", arguments.answer.max_answer_tokens,
               "The longest answer. Default: 15");
  answer.add_flag("--allow-no-answer", arguments.answer.allow_no_answer,
                  "Also score the empty answer, which means that a text has none");
}

void AddTokenizeCommand(CommandLine& line) {
  const auto [tokenize, arguments] =
      AddServerCommand(line, {"tokenize", "Show the tokens of texts", kTokenizeHelp}, RunTokenize);
  AddTaskFlags(line, tokenize, arguments);
  tokenize.add_flag("--no-special-tokens", arguments.no_special_tokens,
                    "Leave out the tokens that the model adds, such as [CLS]");
}

}  // namespace kiln
