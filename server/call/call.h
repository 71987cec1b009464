// Takes one request from its encoded body to its encoded reply: authorize, admit, decode, run,
// record. Every route of every protocol goes through a Call.

#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/strings/cord.h"
#include "server/call/route.h"
#include "server/call/state.h"

namespace kiln {

// What a transport knows of a call before it has read the body.
struct Caller {
  // The value of the `authorization` header.
  std::string_view authorization;
  // A hash of the connection. Needed only for a route that carries tensors.
  size_t connection = 0;
  // Ends the call at once, from any thread. It is not called once the call has been answered.
  std::function<void()> cancel;
  // The headers `traceparent` and `x-request-id`, for the log.
  std::string_view traceparent;
  std::string_view request_id;
  // The body's size, if the headers give it.
  std::optional<size_t> body_bytes;
};

// Not thread-safe. A Call holds the admission ticket of a request with tensors, so keep it alive
// until the reply has been sent.
//
// A stream uses one Call for itself, on which only Open() is called and which holds nothing. It
// uses one Call for each request, on which only Decode() and Run() are called.
class Call final : private MessageStream {
 public:
  // The request's total time is measured from here.
  // For a request on a stream, `stream` is the stream's own Call.
  Call(const Route& route, ServerState& state, const Call* stream = nullptr);
  ~Call();

  // Open() and Decode() return false if they refused the call. status() and `reply` are then final.
  //
  // Authorizes and admits the call, before its body is read.
  bool Open(const Caller& caller);
  // What to expect of the body, once the call is open.
  const Senders::Guess& guess() const { return guess_; }
  // Fails if the route takes no body of this size. It is thread-safe.
  absl::Status CheckSize(size_t body_bytes) const;
  // Replaces the memory that the call holds, unless `bytes` is too little to matter. It is for a
  // body that has been read, and is not decoded yet.
  absl::Status Hold(size_t bytes);
  // Decodes the body. On a stream it also admits the request, whose size is known only now.
  bool Decode(const absl::Cord& body);

  // Answers a decoded request, then calls `done`, on any thread. For an upload or a download,
  // `stream` carries the remaining messages.
  void Run(absl::AnyInvocable<void() &&> done, MessageStream* stream = nullptr);
  // For a watch that has been answered: makes `reply` again.
  absl::Status Repeat() { return ActAndCatch(); }
  // Answers with `status`, without running the request.
  void Refuse(absl::Status status);

  const Route& route() const { return route_; }
  const CallerIds& ids() const { return ids_; }
  const absl::Status& status() const { return job.response.status; }

  // The transport sets its `deadline` and `cancelled`.
  Job job;
  // The HTTP transport sets it. It must outlive the call.
  HttpExchange* http = nullptr;
  // Set once the call is answered. Empty if the request failed, except on a stream.
  absl::Cord reply;

 private:
  absl::Status Admit(const Caller& caller);
  absl::Status ReadRequest(const absl::Cord& body);
  absl::Status Act(const train::Budget* budget);
  // For an action that runs outside the trainer, where nothing else would catch an exception.
  absl::Status ActAndCatch();
  void RunOnThread(absl::AnyInvocable<void() &&> answer);
  void EncodeReply();
  void Answer();

  // Forward to the transport's stream, and count the bytes for the metrics.
  absl::StatusOr<bool> Read(absl::Cord& message) override;
  absl::Status Write(absl::Cord message) override;

  const Route& route_;
  ServerState& state_;
  const std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
  std::unique_ptr<Allowance::Ticket> allowance_;
  // Set for a request with tensors that is not on a stream.
  std::optional<size_t> connection_;
  Senders::Guess guess_;
  // Whether it takes so much memory that a held call may be waiting for it.
  bool large_ = false;
  CallerIds ids_;
  Action action_;
  std::unique_ptr<Task> task_;
  ReplyEncoder encoder_;
  MessageStream* stream_ = nullptr;
  bool decoded_ = false;
  size_t received_bytes_ = 0;
  size_t streamed_bytes_ = 0;
};

}  // namespace kiln
