// kiln embed, rerank, classify, tag, answer and tokenize.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/text_job.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/npy_writer.h"
#include "client/cli/values/text_results.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

constexpr std::string_view kEmbedHelp = R"(
Prints a line for each text: its vector, as JSON.

Examples:
  kiln embed all-MiniLM-L6-v2 'A kiln fires clay.'
  kiln embed all-MiniLM-L6-v2 --file lines.txt --out vectors.npy)";

constexpr std::string_view kRerankHelp = R"(
Prints a line for each text, the best first: its score, its number and itself.

Examples:
  kiln rerank ms-marco-MiniLM-L6-v2 'What fires clay?' 'A kiln does.' 'It rains.'
  kiln rerank ms-marco-MiniLM-L6-v2 'What fires clay?' --file lines.txt --top-k 5)";

constexpr std::string_view kClassifyHelp = R"(
Prints a line for each text: its best label, that label's score, and itself.

Examples:
  kiln classify sentiment 'I love this cup.' 'That plate is bad.'
  kiln classify sentiment --file reviews.txt --json)";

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

struct EmbedArguments : TextArguments {
  EmbedSettings embed;
  std::optional<std::string> out;
};

struct ScoreArguments : TextArguments {
  std::optional<int32_t> top_k;
  v1::Scores scores = v1::SCORES_UNSPECIFIED;
};

struct TagArguments : TextArguments {
  std::string aggregation = "simple";
  bool keep_outside = false;
};

struct AnswerArguments : TextArguments {
  AnswerSettings answer;
};

struct TokenizeArguments : TextArguments {
  bool no_special_tokens = false;
};

absl::Status RunEmbed(const Client& client, const EmbedArguments& arguments) {
  TensorSpec spec{DType::kFp32, {0, 0}};
  std::unique_ptr<NpyWriter> file;
  if (arguments.out) {
    if (!absl::EndsWithIgnoreCase(*arguments.out, ".npy")) {
      return absl::InvalidArgumentError(
          absl::StrCat("--out takes a name that ends in .npy, but got ", Quoted(*arguments.out)));
    }
    ABSL_ASSIGN_OR_RETURN(file, NpyWriter::Open(*arguments.out, spec));
  }
  EmbedSettings settings = arguments.embed;
  settings.text = arguments.settings;
  TextJob job(arguments, {"embedding", file ? nullptr : "embeddings"});
  const auto send = [&](const TextPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(const v1::EmbedResponse response,
                          client.Embed(piece.model, piece.texts, settings, piece.options));
    for (const v1::EmbedResponse::Embedding& embedding : response.embeddings()) {
      const std::span<const float> values(embedding.values().data(), embedding.values_size());
      spec.shape = {spec.shape[0] + 1, std::ssize(values)};
      if (file) {
        ABSL_RETURN_IF_ERROR(file->Append(std::as_bytes(values)));
      } else {
        job.Add(VectorJson(embedding));
      }
    }
    return response.report();
  };
  ABSL_RETURN_IF_ERROR(job.Run(send));
  if (!file) return job.Finish();
  ABSL_RETURN_IF_ERROR(file->Finish(spec));
  return job.Finish(absl::StrCat(R"("file": )", JsonString(*arguments.out), R"(, "shape": )",
                                 FormatShape(spec.shape), ", "));
}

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

absl::Status RunRerank(const Client& client, const ScoreArguments& arguments) {
  const RerankSettings settings{arguments.top_k, arguments.scores, arguments.settings};
  std::vector<RankedText> ranking;
  TextJob job(arguments, {.stage = "reranking", .has_query = true});
  const auto send = [&](const TextPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(
        const v1::RerankResponse response,
        client.Rerank(piece.model, arguments.words.front(), piece.texts, settings, piece.options));
    for (const v1::RerankResponse::Result& result : response.results()) {
      ranking.push_back({result.score(), piece.first + result.index(),
                         arguments.json ? "" : piece.texts.at(result.index())});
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
absl::Status PrintEachResult(const TextArguments& arguments, const TextJob::Form& form, Call call) {
  TextJob job(arguments, form);
  const auto send = [&](const TextPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(const auto response, call(piece));
    for (int i = 0; i < response.results_size(); ++i) {
      const auto& result = response.results(i);
      if (arguments.json) {
        ABSL_ASSIGN_OR_RETURN(const std::string json, MessageJson(result, /*one_line=*/true));
        job.Add(json);
        continue;
      }
      for (const std::string& row : ResultRows(result, piece.first + i + 1, piece.texts.at(i))) {
        job.Add(row);
      }
    }
    return response.report();
  };
  ABSL_RETURN_IF_ERROR(job.Run(send));
  return job.Finish();
}

absl::Status RunClassify(const Client& client, const ScoreArguments& arguments) {
  const ClassifySettings settings{
      .top_k = arguments.json ? arguments.top_k : arguments.top_k.value_or(1),
      .scores = arguments.scores,
      .text = arguments.settings};
  return PrintEachResult(arguments, {"classifying"}, [&](const TextPiece& piece) {
    return client.Classify(piece.model, piece.texts, settings, piece.options);
  });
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
  return PrintEachResult(arguments, {"tagging"}, [&](const TextPiece& piece) {
    return client.Tag(piece.model, piece.texts, settings, piece.options);
  });
}

absl::Status RunAnswer(const Client& client, const AnswerArguments& arguments) {
  AnswerSettings settings = arguments.answer;
  settings.text = arguments.settings;
  const TextJob::Form form{.stage = "answering", .has_query = true};
  return PrintEachResult(arguments, form, [&](const TextPiece& piece) {
    return client.Answer(piece.model, arguments.words.front(), piece.texts, settings,
                         piece.options);
  });
}

absl::Status RunTokenize(const Client& client, const TokenizeArguments& arguments) {
  const TokenizeSettings settings{.add_special_tokens = !arguments.no_special_tokens,
                                  .text = arguments.settings};
  return PrintEachResult(arguments, {"tokenizing"}, [&](const TextPiece& piece) {
    return client.Tokenize(piece.model, piece.texts, settings, piece.options);
  });
}

void AddCountFlag(CLI::App& command, const char* name, std::optional<int32_t>& count,
                  const char* help) {
  command.add_option(name, count, help)
      ->type_name("N")
      ->check(CLI::Range(1, std::numeric_limits<int32_t>::max()).description(""));
}

void AddScoreFlags(CLI::App& command, v1::Scores& scores) {
  CLI::Option* raw = command.add_flag_callback(
      "--raw-scores", [&scores] { scores = v1::RAW; }, "Give the logits as they are");
  command
      .add_flag_callback(
          "--probabilities", [&scores] { scores = v1::PROBABILITIES; },
          "Give scores from 0 to 1, even if the model's own library gives logits")
      ->excludes(raw);
}

}  // namespace

void AddEmbedCommand(CommandLine& line) {
  const auto [embed, arguments] =
      AddServerCommand(line, {"embed", "Turn texts into vectors", kEmbedHelp}, RunEmbed);
  AddTextFlags(line, embed, arguments);
  AddCountFlag(embed, "--dimensions", arguments.embed.dimensions,
               "Keep the first values of each vector");
  embed.add_flag("--normalize", arguments.embed.normalize, "Then scale it to length 1");
  embed.add_option("--out", arguments.out, "Write the vectors to a file, a row for each text")
      ->type_name("FILE.npy");
}

void AddRerankCommand(CommandLine& line) {
  const auto [rerank, arguments] = AddServerCommand(
      line, {"rerank", "Order texts by how well they fit a query", kRerankHelp}, RunRerank);
  AddTextFlags(line, rerank, arguments, "query");
  AddCountFlag(rerank, "--top-k", arguments.top_k, "Print only the best texts. Default: all");
  AddScoreFlags(rerank, arguments.scores);
}

void AddClassifyCommand(CommandLine& line) {
  const auto [classify, arguments] =
      AddServerCommand(line, {"classify", "Label texts", kClassifyHelp}, RunClassify);
  AddTextFlags(line, classify, arguments);
  AddCountFlag(classify, "--top-k", arguments.top_k,
               "The labels of each text. Default: 1, or all with --json");
  AddScoreFlags(classify, arguments.scores);
}

void AddTagCommand(CommandLine& line) {
  const auto [tag, arguments] =
      AddServerCommand(line, {"tag", "Find entities in texts", kTagHelp}, RunTag);
  AddTextFlags(line, tag, arguments);
  tag.add_option("--aggregation", arguments.aggregation, "How tokens are joined into entities")
      ->capture_default_str()
      ->check(CLI::IsMember(Aggregations()));
  tag.add_flag("--keep-outside", arguments.keep_outside, "Also print what has the label O");
}

void AddAnswerCommand(CommandLine& line) {
  const auto [answer, arguments] = AddServerCommand(
      line, {"answer", "Find the answer to a question in texts", kAnswerHelp}, RunAnswer);
  AddTextFlags(line, answer, arguments, "question");
  AddCountFlag(answer, "--top-k", arguments.answer.top_k, "The answers of each text. Default: 1");
  AddCountFlag(answer, "--max-answer-tokens", arguments.answer.max_answer_tokens,
               "The longest answer. Default: 15");
  answer.add_flag("--allow-no-answer", arguments.answer.allow_no_answer,
                  "Also score the empty answer, which means that a text has none");
}

void AddTokenizeCommand(CommandLine& line) {
  const auto [tokenize, arguments] =
      AddServerCommand(line, {"tokenize", "Show the tokens of texts", kTokenizeHelp}, RunTokenize);
  AddTextFlags(line, tokenize, arguments);
  tokenize.add_flag("--no-special-tokens", arguments.no_special_tokens,
                    "Leave out the tokens that the model adds, such as [CLS]");
}

}  // namespace kiln
