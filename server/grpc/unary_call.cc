// A call of one request: wait for a slot, read, run, reply.

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/runtime/refusal.h"
#include "server/api/messages.h"
#include "server/call/call.h"
#include "server/grpc/router.h"

namespace kiln {
namespace {

class UnaryCall final : public grpc::ServerGenericBidiReactor, public ReadSlots::Reader {
 public:
  UnaryCall(RequestPath& path, const Method& method, grpc::CallbackServerContext& context,
            Admission::Ticket ticket)
      : path_(path), context_(context), exchange_(method, path.state) {
    open_.emplace(path.state.open_calls, context);
    exchange_.job.ticket = std::move(ticket);
    exchange_.job.deadline = DeadlineOf(context);
    exchange_.job.cancelled = &cancelled_;
  }

  void Start(const std::shared_ptr<UnaryCall>& self) {
    self_ = self;
    path_.slots.Wait(self);
  }

 private:
  void OnSlot() override { StartRead(&body_); }

  void OnTimeout() override {
    if (read_over_.exchange(true)) return;
    exchange_.Refuse(
        Refusal("read_timeout", absl::DeadlineExceededError(absl::StrCat(
                                    "the request did not arrive within --read-timeout, which is ",
                                    absl::FormatDuration(path_.state.settings.read_timeout)))));
    Reply();
  }

  void OnReadDone(bool ok) override {
    path_.slots.Done(*this);
    if (read_over_.exchange(true)) return;
    if (!ok) {
      exchange_.Refuse(context_.IsCancelled()
                           ? absl::CancelledError("the call ended before its request had arrived")
                           : absl::InvalidArgumentError("the call has no request"));
    } else if (exchange_.Decode(body_)) {
      return exchange_.Run([this] { Reply(); });
    }
    Reply();
  }

  void Reply() {
    open_->StartWaiting(path_.state.settings.write_timeout);
    if (exchange_.status().ok()) {
      StartWriteAndFinish(&exchange_.reply, {}, grpc::Status::OK);
    } else {
      Finish(ToGrpc(exchange_.status()));
    }
  }

  void OnCancel() override { cancelled_ = true; }
  void OnDone() override {
    open_.reset();
    self_ = nullptr;
  }

  RequestPath& path_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<UnaryCall> self_;
  std::optional<OpenCalls::Call> open_;
  // Whichever of the read and its time limit comes first sets it, and answers.
  std::atomic<bool> read_over_ = false;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer body_;
  Exchange exchange_;
};

}  // namespace

grpc::ServerGenericBidiReactor* StartUnaryCall(RequestPath& path, const Method& method,
                                               grpc::CallbackServerContext& context,
                                               Admission::Ticket ticket) {
  const auto call = std::make_shared<UnaryCall>(path, method, context, std::move(ticket));
  call->Start(call);
  return call.get();
}

}  // namespace kiln
