// kiln.v1.Text and kiln.v1.Image.

#include "core/tasks/tasks.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "server/api/messages.h"
#include "server/api/routes.h"

namespace kiln {
namespace {

template <typename Question>
absl::Status DecodeTask(const absl::Cord& body, const Limits& /*limits*/, Route::Decoded decoded) {
  Question request;
  if constexpr (requires { request.images(); }) {
    // Parsing copies the files.
    ABSL_RETURN_IF_ERROR(decoded.reserve(body.size()));
    ABSL_RETURN_IF_ERROR(ParseImages(body, request));
  } else {
    ABSL_RETURN_IF_ERROR(ParseTexts(body, request));
  }
  decoded.task = MakeTask(
      std::move(request),
      [](const Question& /*request*/, const auto& response) { return response.SerializeAsCord(); });
  return absl::OkStatus();
}

template <typename Question>
constexpr Route TaskRoute(std::string_view path) {
  return {path, Role::kCaller, Route::Runs::kOnTasks, DecodeTask<Question>};
}

constexpr Route kTaskRoutes[] = {
    TaskRoute<v1::EmbedRequest>("/kiln.v1.Text/Embed"),
    TaskRoute<v1::EmbedSparseRequest>("/kiln.v1.Text/EmbedSparse"),
    TaskRoute<v1::EmbedTokensRequest>("/kiln.v1.Text/EmbedTokens"),
    TaskRoute<v1::RerankRequest>("/kiln.v1.Text/Rerank"),
    TaskRoute<v1::ClassifyRequest>("/kiln.v1.Text/Classify"),
    TaskRoute<v1::TagRequest>("/kiln.v1.Text/Tag"),
    TaskRoute<v1::AnswerRequest>("/kiln.v1.Text/Answer"),
    TaskRoute<v1::TokenizeRequest>("/kiln.v1.Text/Tokenize"),
    TaskRoute<v1::EmbedImagesRequest>("/kiln.v1.Image/Embed"),
    TaskRoute<v1::ClassifyImagesRequest>("/kiln.v1.Image/Classify"),
};

}  // namespace

std::span<const Route> TaskRoutes() { return kTaskRoutes; }

}  // namespace kiln
