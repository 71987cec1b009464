// Parses protobuf messages within a size bound, and makes a Route from a function that maps a
// request message to a response message.

#pragma once

#include <google/protobuf/arena.h>
#include <google/protobuf/message.h>

#include <array>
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

// Like Parse(), for a message whose strings are its data.
absl::Status ParseTexts(const absl::Cord& body, google::protobuf::Message& message);

// Like Parse(), for a message whose `bytes` are files.
absl::Status ParseImages(const absl::Cord& body, google::protobuf::Message& message);

absl::Status NotA(const google::protobuf::Message& message);

// Shares the tensor's buffer.
absl::Cord AsCord(const Tensor& tensor);

// A message whose parts take no allocation while they are few and small.
template <typename Message>
class StackMessage {
 public:
  Message& operator*() { return *message_; }
  Message* operator->() { return message_; }

 private:
  alignas(8) std::array<char, 2048> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};
  Message* const message_ = google::protobuf::Arena::Create<Message>(&arena_);
};

template <typename Answer>
struct AnswerTraits;

template <typename Question, typename Reply>
struct AnswerTraits<absl::Status (*)(const ActionContext&, const Question&, Reply&)> {
  using RequestMessage = Question;
  using ResponseMessage = Reply;
};

// The `decode` of a route that is answered by `Answer(context, request, response)`.
template <auto Answer, int MaxBytes = kMaxDescriptionBytes>
absl::Status DecodeFor(const absl::Cord& body, const Limits& /*limits*/, Route::Decoded decoded) {
  using Traits = AnswerTraits<decltype(Answer)>;
  typename Traits::RequestMessage request;
  ABSL_RETURN_IF_ERROR(Parse(body, request, MaxBytes));
  decoded.action =
      [request = std::move(request)](const ActionContext& context) -> absl::StatusOr<absl::Cord> {
    typename Traits::ResponseMessage response;
    ABSL_RETURN_IF_ERROR(Answer(context, request, response));
    return response.SerializeAsCord();
  };
  return absl::OkStatus();
}

template <auto Answer>
constexpr Route AnsweredBy(std::string_view path, Role role, Route::Runs runs) {
  return {path, role, runs, DecodeFor<Answer>};
}

}  // namespace kiln
