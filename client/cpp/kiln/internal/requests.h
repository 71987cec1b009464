// The requests that run an op or a model, and their answers, for every kind of call. Internal to
// the client.

#pragma once

#include <functional>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "kiln/client.h"
#include "kiln/v1/inference.pb.h"

namespace kiln::client_internal {

// An Execute or an Infer request, held as a stream would send it.
using Request = absl::StatusOr<v1::StreamRequest>;

Request ExecuteRequest(const google::protobuf::Message& op, std::vector<v1::Tensor> inputs,
                       const CallOptions& options);
Request InferRequest(std::string_view model, std::vector<v1::Tensor> inputs,
                     const CallOptions& options);

// The unary call that makes the request alone, and its message. Both kinds of response have the
// fields of an InferResponse.
const char* MethodOf(const v1::StreamRequest& request);
const google::protobuf::Message& BodyOf(const v1::StreamRequest& request);

template <typename Response>
CallResult ToResult(Response response) {
  return {.outputs = {std::make_move_iterator(response.mutable_outputs()->begin()),
                      std::make_move_iterator(response.mutable_outputs()->end())},
          .warnings = {response.warnings().begin(), response.warnings().end()},
          .id = response.id(),
          .version = response.version()};
}

// What a PendingCall refers to.
struct Answer {
  // Once only.
  void Give(absl::StatusOr<CallResult> outcome) {
    result = std::move(outcome);
    if (done) std::exchange(done, nullptr)(result);
    given.Notify();
  }

  PendingCall::Callback done;
  // Set before the call starts.
  std::function<void()> cancel = [] {};
  absl::StatusOr<CallResult> result;
  absl::Notification given;
};

}  // namespace kiln::client_internal
