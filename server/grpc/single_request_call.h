// The start of every call but a stream: admit it, wait until its request may be read, read that,
// and run it.

#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <atomic>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/call/call.h"

namespace kiln {

// It deletes itself when its call is done.
class SingleRequestCall : public grpc::ServerGenericBidiReactor,
                          public ReadQueue::Reader,
                          public HeldCalls::Holder {
 public:
  SingleRequestCall(ServerState& state, const Route& route, grpc::CallbackServerContext& context);

  static SingleRequestCall* Start(const std::shared_ptr<SingleRequestCall>& self,
                                  const Caller& caller);

 protected:
  // The call has its status and its reply. Called once, on any thread.
  virtual void OnAnswered() = 0;
  // What the route's action uses for the call's further messages, if it has any.
  virtual MessageStream* OpenStream() { return nullptr; }

  void OnReadDone(bool ok) override;
  void OnCancel() override { cancelled_ = true; }
  void OnDone() override;

  ServerState& state_;
  grpc::CallbackServerContext& context_;
  Call call_;
  std::optional<OpenCalls::Entry> open_;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer buffer_;

 private:
  void ListIn(OpenCalls& calls);

  bool TryReserve() override { return call_.job.ticket.TryReserve(*call_.guess().need); }
  bool IsGone() const override { return cancelled_; }
  void Release(bool reserved) override;
  void BeginRead() override;
  void Abort(const absl::Status& status) override;

  std::shared_ptr<SingleRequestCall> self_;
  absl::Mutex read_mutex_;
  // Set when the first read ends or is aborted. Whichever happens first answers the call.
  bool read_over_ ABSL_GUARDED_BY(read_mutex_) = false;
};

}  // namespace kiln
