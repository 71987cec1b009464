// kiln embed.

#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/task_job.h"
#include "client/cli/values/npy_writer.h"
#include "client/cli/values/text_results.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

constexpr std::string_view kEmbedHelp = R"(
Takes texts, or the names of JPEG and PNG files, whichever the model embeds.
Prints a line for each: its vector, as JSON.

For a model that embeds both, a name that ends as an image's does (.jpg, .png)
is an image, and what cannot name a file is a text. The rest needs --text or
--image.

Examples:
  kiln embed all-MiniLM-L6-v2 'A kiln fires clay.'
  kiln embed all-MiniLM-L6-v2 --file lines.txt --out vectors.npy
  kiln embed all-MiniLM-L6-v2 --tokens 'A kiln fires clay.'
  kiln embed dinov2-small photos/*.jpg --out vectors.npy)";

struct EmbedArguments : TaskArguments {
  std::optional<int32_t> dimensions;
  bool normalize = false;
  bool sparse = false;
  bool tokens = false;
  std::optional<std::string> out;
};

// Runs --sparse or --tokens, whose response `call` gives for a piece.
template <typename Call>
absl::Status PrintEachEmbedding(const EmbedArguments& arguments, Call call) {
  TaskJob job(arguments, {.stage = "embedding",
                          .list = "embeddings",
                          .kind = arguments.text ? InputKind::kStatedTexts : InputKind::kTexts});
  const auto send = [&](const TaskPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(const auto response, call(piece));
    for (const auto& embedding : response.embeddings()) job.Add(EmbeddingJson(embedding));
    return response.report();
  };
  ABSL_RETURN_IF_ERROR(job.Run(send));
  return job.Finish();
}

absl::StatusOr<v1::EmbedResponse> EmbedPiece(const Client& client, const EmbedArguments& arguments,
                                             const TaskPiece& piece) {
  if (piece.has_images) {
    return client.EmbedImages(piece.model, piece.images,
                              {arguments.dimensions, arguments.normalize}, piece.options);
  }
  return client.Embed(piece.model, piece.words,
                      {arguments.dimensions, arguments.normalize, arguments.settings},
                      piece.options);
}

absl::Status EmbedAsVectors(const Client& client, const EmbedArguments& arguments) {
  TensorSpec spec{DType::kFp32, {0, 0}};
  std::unique_ptr<NpyWriter> file;
  if (arguments.out) {
    if (!absl::EndsWithIgnoreCase(*arguments.out, ".npy")) {
      return absl::InvalidArgumentError(
          absl::StrCat("--out takes a name that ends in .npy, but got ", Quoted(*arguments.out)));
    }
    ABSL_ASSIGN_OR_RETURN(file, NpyWriter::Open(*arguments.out, spec));
  }
  ABSL_ASSIGN_OR_RETURN(
      const InputKind kind,
      ChooseInputKind(client, arguments, v1::TextModel::EMBED, v1::ImageModel::EMBED));
  TaskJob job(arguments,
              {.stage = "embedding", .list = file ? nullptr : "embeddings", .kind = kind});
  const auto send = [&](const TaskPiece& piece) -> absl::StatusOr<v1::TextReport> {
    ABSL_ASSIGN_OR_RETURN(const v1::EmbedResponse response, EmbedPiece(client, arguments, piece));
    for (const v1::EmbedResponse::Embedding& embedding : response.embeddings()) {
      const std::span<const float> values(embedding.values().data(), embedding.values_size());
      spec.shape = {spec.shape[0] + 1, std::ssize(values)};
      if (file) {
        ABSL_RETURN_IF_ERROR(file->Append(std::as_bytes(values)));
      } else {
        job.Add(EmbeddingJson(embedding));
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

absl::Status RunEmbed(const Client& client, const EmbedArguments& arguments) {
  if (arguments.sparse) {
    return PrintEachEmbedding(arguments, [&](const TaskPiece& piece) {
      return client.EmbedSparse(piece.model, piece.words, arguments.settings, piece.options);
    });
  }
  if (arguments.tokens) {
    return PrintEachEmbedding(arguments, [&](const TaskPiece& piece) {
      return client.EmbedTokens(piece.model, piece.words, arguments.settings, piece.options);
    });
  }
  absl::Status status = EmbedAsVectors(client, arguments);
  if (absl::IsFailedPrecondition(status) && absl::StrContains(status.message(), "sparse vectors")) {
    return absl::FailedPreconditionError(absl::StrCat(status.message(), "; pass --sparse"));
  }
  return status;
}

}  // namespace

void AddEmbedCommand(CommandLine& line) {
  const auto [embed, arguments] =
      AddServerCommand(line, {"embed", "Turn texts or images into vectors", kEmbedHelp}, RunEmbed);
  AddTaskFlags(line, embed, arguments);
  AddImageFlags(embed, arguments);
  AddCountFlag(embed, "--dimensions", arguments.dimensions, "Keep the first values of each vector");
  embed.add_flag("--normalize", arguments.normalize, "Then scale it to length 1");
  embed.add_option("--out", arguments.out, "Write the vectors to a file, a row for each input")
      ->type_name("FILE.npy");
  embed
      .add_flag("--sparse", arguments.sparse,
                "Give each text's token ids and weights, as SPLADE does")
      ->excludes("--image", "--dimensions", "--normalize", "--out");
  embed.add_flag("--tokens", arguments.tokens, "Give a vector for each token of each text")
      ->excludes("--image", "--dimensions", "--normalize", "--out", "--sparse");
}

}  // namespace kiln
