// One request's way from its bytes to those of its reply: authorize, admit, decode, run, record.
// Every route of every protocol takes it.

#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/strings/cord.h"
#include "server/call/route.h"
#include "server/call/state.h"

namespace kiln {

// What a transport knows of a call before it has read the body.
struct Caller {
  // The header of that name.
  std::string_view authorization;
  // A hash of the connection. Needed only for a route that carries tensors.
  size_t connection = 0;
};

// Not thread-safe. It holds the request's admission, so keep it until the reply has been sent.
//
// A stream has one Call that is only opened, and one for each request that is only decoded and run.
class Call final : private MessageStream {
 public:
  // The clock of the request's total time starts here.
  Call(const Route& route, ServerState& state) : route_(route), state_(state) {}

  // These two return whether the call goes on. If it does not, it has been answered.
  //
  // Authorizes and admits the call, before its body is read.
  bool Open(const Caller& caller);
  // Admits a stream's request too, whose size is known only now.
  bool Decode(const absl::Cord& body);

  // Answers a decoded request, then calls `done`, on any thread. `stream` is the transport's, for
  // an upload or a download.
  void Run(absl::AnyInvocable<void() &&> done, MessageStream* stream = nullptr);
  // Answers with `status` instead.
  void Refuse(absl::Status status);

  const Route& route() const { return route_; }
  const absl::Status& status() const { return job.response.status; }

  // The transport sets its `deadline` and `cancelled`.
  Job job;
  // Once answered. It is empty if the request failed, except on a stream.
  absl::Cord reply;

 private:
  absl::Status Admit(const Caller& caller);
  absl::Status ReadRequest(const absl::Cord& body);
  absl::Status Act(const train::Budget* budget);
  void RunOnThread(absl::AnyInvocable<void() &&> answer);
  void Answer();

  // The transport's stream, with the bytes counted.
  absl::StatusOr<bool> Read(absl::Cord& message) override;
  absl::Status Write(absl::Cord message) override;

  const Route& route_;
  ServerState& state_;
  const std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
  Allowance::Ticket allowance_;
  Action action_;
  MessageStream* stream_ = nullptr;
  bool decoded_ = false;
  size_t received_bytes_ = 0;
  size_t streamed_bytes_ = 0;
};

}  // namespace kiln
