// One call that takes texts or images, as the requests that they need. Internal to the client.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kiln/client.h"
#include "kiln/internal/connection.h"
#include "kiln/internal/input_positions.h"

namespace kiln::client_internal {

// A message or a status about the inputs from `first` on, with their positions in the whole call.
template <typename Message>
auto ShiftPositions(const Message& message, int first) {
  return RenameInputs(message, [first](std::string_view list, int64_t position) {
    return absl::StrCat(list, "[", first + position, "]");
  });
}

// Adds the response to the inputs from `first` on.
template <typename Response>
void AppendResponse(Response part, int first, Response& all) {
  v1::TextReport& report = *part.mutable_report();
  report.set_tokens(all.report().tokens() + report.tokens());
  for (int32_t& position : *report.mutable_truncated()) position += first;
  for (const std::string& warning : std::exchange(*report.mutable_warnings(), {})) {
    std::string shifted = ShiftPositions(warning, first);
    if (std::ranges::count(all.report().warnings(), shifted) > 0) continue;
    report.add_warnings(std::move(shifted));
  }
  if constexpr (std::is_same_v<Response, v1::RerankResponse>) {
    for (auto& result : *part.mutable_results()) result.set_index(first + result.index());
  }
  all.MergeFrom(part);
}

// Sends `inputs` in requests that are otherwise `header`, and joins the responses. `inputs` has:
//
//   int size();
//   int most;  // The most that one request holds.
//   int Fill(int first, int most, Request&);  // Adds at least one, if any; returns how many.
//   absl::Status TooLarge(absl::Status);  // The error for a request of one that can never fit.
template <typename Response, typename Request, typename Inputs>
absl::StatusOr<Response> SendInputs(const Connection& connection, const std::string& method,
                                    const Request& header, const Inputs& inputs,
                                    const CallOptions& options) {
  const CallOptions timed = connection.WithDeadline(options);
  Response all;
  int done = 0;
  int most = inputs.most;
  bool may_restart = !options.version;
  while (true) {
    // gRPC would still send a request, which may succeed.
    if (absl::Now() >= *timed.deadline) return absl::DeadlineExceededError("Deadline Exceeded");
    Request request = header;
    if (done > 0) {
      request.set_model(all.report().model());
      request.mutable_options()->set_version(all.report().version());
    }
    const int sent = inputs.Fill(done, most, request);
    Response part;
    const absl::Status status = connection.Call(method, request, part, timed);
    if (status.ok()) {
      AppendResponse(std::move(part), done, all);
      done += sent;
      if (options.progress) options.progress(done, inputs.size());
      if (done == inputs.size()) return all;
    } else if (absl::IsResourceExhausted(status) && !RetryDelay(status) && sent > 0) {
      if (sent == 1) return ShiftPositions(inputs.TooLarge(status), done);
      most = sent / 2;
    } else if (absl::IsNotFound(status) && done > 0 && std::exchange(may_restart, false)) {
      // The version was replaced part way, and results of two versions must not be mixed.
      all.Clear();
      done = 0;
    } else {
      return ShiftPositions(status, done);
    }
  }
}

}  // namespace kiln::client_internal
