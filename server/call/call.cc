#include "server/call/call.h"

#include <algorithm>
#include <exception>
#include <memory>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"
#include "core/tasks/runner.h"
#include "server/call/http_route.h"

namespace kiln {
namespace {

// For a route that carries neither tensors nor texts, where the transport asks before it reads.
constexpr size_t kMostPlainBodyBytes = 16 << 10;

// Admission's queue for the requests whose model is not known yet. The others are hashes.
constexpr size_t kUnplannedQueue = 0;

}  // namespace

Call::Call(const Route& route, ServerState& state, const Call* stream)
    : route_(route), state_(state), ids_(stream == nullptr ? CallerIds() : stream->ids_) {}

Call::~Call() {
  if (!large_) return;
  job.ticket = {};
  state_.intake.held_calls.Sweep(std::chrono::steady_clock::now());
}

bool Call::Open(const Caller& caller) {
  ids_.traceparent = caller.traceparent;
  ids_.request_id = caller.request_id;
  absl::Status status = state_.policy.Check(route_.role, caller.authorization);
  if (status.ok()) status = Admit(caller);
  if (!status.ok()) Refuse(status);
  return status.ok();
}

absl::Status Call::Admit(const Caller& caller) {
  guess_ = {state_.settings.limits.request_bytes};
  if (route_.messages == Route::Messages::kStream) return absl::OkStatus();
  if (caller.body_bytes) {
    ABSL_RETURN_IF_ERROR(CheckSize(*caller.body_bytes));
    const bool small = *caller.body_bytes <= state_.settings.limits.look_ahead_bytes;
    guess_.body_bytes = small ? 0 : *caller.body_bytes;
  }
  if (!route_.carries_tensors()) {
    allowance_ = state_.allowance.Admit(route_.role, caller.cancel);
    return absl::OkStatus();
  }
  if (!caller.body_bytes) {
    guess_ = state_.intake.senders.GuessNext(caller.connection, arrived_);
  } else if (guess_.body_bytes > 0) {
    guess_.need = state_.intake.senders.GuessNext(caller.connection, arrived_).need;
  }
  ABSL_ASSIGN_OR_RETURN(job.ticket, state_.intake.Admit(0));
  connection_ = caller.connection;
  return absl::OkStatus();
}

absl::Status Call::CheckSize(size_t body_bytes) const {
  const bool plain = !route_.carries_tensors();
  const size_t most = plain ? kMostPlainBodyBytes : state_.settings.limits.request_bytes;
  if (body_bytes <= most) return absl::OkStatus();
  return Refusal("request_bytes",
                 absl::ResourceExhaustedError(absl::StrCat(
                     "the request has ", body_bytes, " bytes, but ",
                     plain ? "this route takes at most " : "--max-request-bytes is ", most)));
}

absl::Status Call::Hold(size_t bytes) {
  if (!route_.carries_tensors() || bytes <= state_.settings.limits.look_ahead_bytes) {
    return absl::OkStatus();
  }
  const std::optional<Admission::Need>& known =
      job.ticket.asked() ? job.ticket.asked() : guess_.need;
  return job.ticket.Reserve({known ? known->queue : kUnplannedQueue, bytes});
}

bool Call::Decode(const absl::Cord& body) {
  decoded_ = true;
  const absl::Status status = ReadRequest(body);
  if (!status.ok()) Refuse(status);
  return status.ok();
}

absl::Status Call::ReadRequest(const absl::Cord& body) {
  const Limits& limits = state_.settings.limits;
  received_bytes_ = body.size();
  if (allowance_ != nullptr) {
    ABSL_RETURN_IF_ERROR(allowance_->MarkRead());
  }
  const bool too_large = route_.carries_tensors() && received_bytes_ > limits.request_bytes;
  absl::Status status;
  // Decode an engine request even if it is too large: its tensors are not copied, and an error
  // reply on a stream needs the request's id.
  if (!too_large || route_.runs == Route::Runs::kOnEngine) {
    size_t working_bytes = 0;
    const auto reserve = [&](size_t bytes) {
      working_bytes += bytes;
      // Binary tensors with a little JSON keep the memory that they were held for.
      return working_bytes <= limits.look_ahead_bytes ? absl::OkStatus()
                                                      : Hold(received_bytes_ + working_bytes);
    };
    status =
        route_.decode(body, limits, {job.request, action_, task_, state_, encoder_, reserve, http});
  }
  if (too_large) return CheckSize(received_bytes_);
  if (status.ok() && route_.messages == Route::Messages::kStream && route_.carries_tensors()) {
    ABSL_ASSIGN_OR_RETURN(job.ticket, state_.intake.Admit(received_bytes_));
  }
  return status;
}

void Call::Run(absl::AnyInvocable<void() &&> done, MessageStream* stream) {
  stream_ = stream;
  auto answer = [this, done = std::move(done)]() mutable {
    Answer();
    std::move(done)();
  };
  switch (route_.runs) {
    case Route::Runs::kOnEngine:
      return state_.engine.Submit(job, std::move(answer));
    case Route::Runs::kOnTasks:
      return SubmitTask(state_.engine, state_.repository, job, *task_,
                        received_bytes_ + (http == nullptr ? 0 : http->echoed_bytes),
                        std::move(answer));
    case Route::Runs::kOnTrainer:
      return state_.trainer.Submit(
          job, received_bytes_, [this](const train::Budget& budget) { return Act(&budget); },
          std::move(answer));
    case Route::Runs::kAtOnce:
      job.response.status = ActAndCatch();
      return answer();
    case Route::Runs::kOnThread:
      return RunOnThread(std::move(answer));
  }
}

void Call::RunOnThread(absl::AnyInvocable<void() &&> answer) {
  // Shared, so that `answer` can still be called if the thread fails to start.
  const auto shared = std::make_shared<absl::AnyInvocable<void() &&>>(std::move(answer));
  try {
    std::thread([this, shared] {
      job.response.status = ActAndCatch();
      std::exchange(*shared, nullptr)();
    }).detach();
  } catch (const std::system_error&) {
    job.response.status = absl::ResourceExhaustedError("the system has no thread for the call");
    std::exchange(*shared, nullptr)();
  }
}

absl::Status Call::Act(const train::Budget* budget) {
  const ActionContext context{state_, [this] { return CheckWanted(job); }, budget,
                              stream_ == nullptr ? nullptr : this};
  ABSL_ASSIGN_OR_RETURN(reply, action_(context));
  return absl::OkStatus();
}

absl::Status Call::ActAndCatch() {
  try {
    return Act(nullptr);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server ran out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

absl::StatusOr<bool> Call::Read(absl::Cord& message) {
  absl::StatusOr<bool> read = stream_->Read(message);
  if (read.value_or(false)) received_bytes_ += message.size();
  return read;
}

absl::Status Call::Write(absl::Cord message) {
  streamed_bytes_ += message.size();
  return stream_->Write(std::move(message));
}

void Call::Refuse(absl::Status status) {
  job.response.status = std::move(status);
  Answer();
  job.ticket = {};
}

void Call::EncodeReply() {
  // A stream that is refused as a whole gets a status and no reply.
  const bool on_stream = route_.messages == Route::Messages::kStream && decoded_;
  if (route_.encode != nullptr && (status().ok() || on_stream)) {
    reply = route_.encode(job.request, job.response);
  } else if (task_ != nullptr && status().ok()) {
    reply = std::move(job.response.encoded);
  } else if (encoder_ != nullptr && status().ok()) {
    absl::StatusOr<absl::Cord> encoded =
        encoder_(job.request, job.response, [this](size_t bytes) { return Hold(bytes); });
    job.response.status = encoded.status();
    reply = std::move(encoded).value_or(absl::Cord());
    job.ticket.Settle(reply.size());
  }
}

void Call::Answer() {
  EncodeReply();
  const auto now = std::chrono::steady_clock::now();
  if (route_.records_success || !status().ok()) {
    state_.recorder.Record(
        {route_.name(), now - arrived_, received_bytes_, streamed_bytes_ + reply.size()}, job,
        ids_);
  }
  const Limits& limits = state_.settings.limits;
  large_ = guess_.need || std::max(received_bytes_, reply.size()) > limits.look_ahead_bytes;
  if (connection_ && decoded_) {
    state_.intake.senders.Note(*connection_, received_bytes_, job.ticket.asked(), now);
  } else if (connection_ && RefusalReason(status()) == "memory") {
    // The body was never seen whole, and may have been what filled the memory.
    state_.intake.senders.Note(*connection_, limits.request_bytes, guess_.need, now);
  }
  // Free the request now: the reply owns its data, and may be slow to send. Release the model's
  // handle last, so that its weights are never freed on this thread.
  if (route_.messages != Route::Messages::kWatch) action_ = nullptr;
  task_ = nullptr;
  allowance_ = nullptr;
  job.plan = nullptr;
  job.module = nullptr;
  job.request = {};
  job.response = {.status = status()};
}

}  // namespace kiln
