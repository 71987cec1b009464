// kiln classify.

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/task_job.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/text_results.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

constexpr std::string_view kClassifyHelp = R"(
Takes texts, or the names of JPEG and PNG files, whichever the model classifies.
Prints a line for each: its best label, that label's score, and the text or name.

Examples:
  kiln classify sentiment 'I love this cup.' 'That plate is bad.'
  kiln classify sentiment --file reviews.txt --json
  kiln classify vit-base-patch16-224 photo.jpg --top-k 5
  find photos -name '*.jpg' | kiln classify vit-base-patch16-224)";

struct ClassifyArguments : TaskArguments {
  std::optional<int32_t> top_k;
  v1::Scores scores = v1::SCORES_UNSPECIFIED;
};

absl::StatusOr<v1::ClassifyResponse> ClassifyPiece(const Client& client,
                                                   const ClassifyArguments& arguments,
                                                   const TaskPiece& piece) {
  const std::optional<int32_t> top_k =
      arguments.json ? arguments.top_k : arguments.top_k.value_or(1);
  if (piece.has_images) {
    return client.ClassifyImages(piece.model, piece.images, {top_k, arguments.scores},
                                 piece.options);
  }
  return client.Classify(piece.model, piece.words,
                         {.top_k = top_k, .scores = arguments.scores, .text = arguments.settings},
                         piece.options);
}

absl::Status RunClassify(const Client& client, const ClassifyArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(
      const InputKind kind,
      ChooseInputKind(client, arguments, v1::TextModel::CLASSIFY, v1::ImageModel::CLASSIFY));
  TaskJob job(arguments, {.stage = "classifying", .kind = kind});
  const auto send = [&](const TaskPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(const auto response, ClassifyPiece(client, arguments, piece));
    for (int i = 0; i < response.results_size(); ++i) {
      const std::string& word = piece.words.at(i);
      if (!arguments.json) {
        job.Add(LabelsRow(response.results(i), word));
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(std::string json, MessageJson(response.results(i), /*one_line=*/true));
      if (piece.has_images) json.insert(1, absl::StrCat(R"("file":)", JsonString(word), ","));
      job.Add(json);
    }
    return response.report();
  };
  ABSL_RETURN_IF_ERROR(job.Run(send));
  return job.Finish();
}

}  // namespace

void AddClassifyCommand(CommandLine& line) {
  const auto [classify, arguments] =
      AddServerCommand(line, {"classify", "Label texts or images", kClassifyHelp}, RunClassify);
  AddTaskFlags(line, classify, arguments);
  AddImageFlags(classify, arguments);
  AddCountFlag(classify, "--top-k", arguments.top_k,
               "The labels of each input. Default: 1, or all with --json");
  AddScoreFlags(classify, arguments.scores);
}

}  // namespace kiln
