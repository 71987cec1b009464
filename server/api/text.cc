// kiln.v1.Text.

#include <utility>

#include "absl/status/status_macros.h"
#include "core/tasks/tasks.h"
#include "server/api/messages.h"
#include "server/api/routes.h"

namespace kiln {
namespace {

template <typename Question>
absl::Status DecodeTask(const absl::Cord& body, const Limits& /*limits*/, Route::Decoded decoded) {
  Question request;
  ABSL_RETURN_IF_ERROR(ParseTexts(body, request));
  decoded.task = MakeTask(
      std::move(request),
      [](const Question& /*request*/, const auto& response) { return response.SerializeAsCord(); });
  return absl::OkStatus();
}

template <typename Question>
constexpr Route TaskRoute(std::string_view path) {
  return {path, Role::kCaller, Route::Runs::kOnTasks, DecodeTask<Question>};
}

constexpr Route kTextRoutes[] = {
    TaskRoute<v1::EmbedRequest>("/kiln.v1.Text/Embed"),
    TaskRoute<v1::RerankRequest>("/kiln.v1.Text/Rerank"),
    TaskRoute<v1::ClassifyRequest>("/kiln.v1.Text/Classify"),
    TaskRoute<v1::TagRequest>("/kiln.v1.Text/Tag"),
    TaskRoute<v1::AnswerRequest>("/kiln.v1.Text/Answer"),
    TaskRoute<v1::TokenizeRequest>("/kiln.v1.Text/Tokenize"),
};

}  // namespace

std::span<const Route> TextRoutes() { return kTextRoutes; }

}  // namespace kiln
