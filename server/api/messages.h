// Parses protobuf messages within a size bound, and makes a Route from a function that maps a
// request message to a response message.

#pragma once

#include <google/protobuf/message.h>

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "core/tensor/tensor.h"
#include "server/call/route.h"

namespace kiln {

// Bounds a message's "description": everything except its tensors' data. Two bytes on the wire can
// take a hundred bytes of memory once parsed.
inline constexpr int kMaxDescriptionBytes = 256 << 10;
absl::Status DescriptionTooLarge(int limit = kMaxDescriptionBytes);

// Cord fields share the memory of `body`.
absl::Status Parse(const absl::Cord& body, google::protobuf::Message& message,
                   int max_description_bytes = kMaxDescriptionBytes);

absl::Status NotA(const google::protobuf::Message& message);

// Shares the tensor's buffer.
absl::Cord AsCord(const Tensor& tensor);

template <typename Answer>
struct AnswerTraits;

template <typename Question, typename Reply>
struct AnswerTraits<absl::Status (*)(ServerState&, const Question&, Reply&)> {
  using RequestMessage = Question;
  using ResponseMessage = Reply;
};

// A route that is answered by `Answer(state, request, response)`.
template <auto Answer>
constexpr Route AnsweredBy(std::string_view path, Role role, Route::Runs runs) {
  using Traits = AnswerTraits<decltype(Answer)>;
  const auto decode = [](const absl::Cord& body, const Limits& /*limits*/,
                         Route::Decoded decoded) -> absl::Status {
    typename Traits::RequestMessage request;
    ABSL_RETURN_IF_ERROR(Parse(body, request));
    decoded.action =
        [request = std::move(request)](const ActionContext& context) -> absl::StatusOr<absl::Cord> {
      typename Traits::ResponseMessage response;
      ABSL_RETURN_IF_ERROR(Answer(context.state, request, response));
      return response.SerializeAsCord();
    };
    return absl::OkStatus();
  };
  return {path, role, runs, decode};
}

}  // namespace kiln
