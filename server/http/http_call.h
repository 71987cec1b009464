// One HTTP request's way through Call: admit it, wait until its body may be read, run it, and hand
// the reply to its connection.

#pragma once

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <cstddef>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/call/call.h"
#include "server/call/http_route.h"
#include "server/http/reply.h"
#include "server/http/site.h"

namespace kiln {

class HttpConnection;

// Use it only on its connection's loop, except as a Reader or a Holder. It may outlive the
// connection, and keeps the loop running. It never calls the connection from within one of its own
// methods.
class HttpCall final : public std::enable_shared_from_this<HttpCall>,
                       public ReadQueue::Reader,
                       public HeldCalls::Holder {
 public:
  HttpCall(HttpSite& site, HttpConnection& connection, const HttpRoute& route,
           HttpExchange exchange);

  // Returns false if it refused the call. Otherwise AwaitTurn() or OnBody() must follow.
  bool Open(std::optional<size_t> body_bytes);
  // Has the connection read the body once there is memory for it.
  void AwaitTurn();
  absl::Status CheckSize(size_t body_bytes) const { return call_.CheckSize(body_bytes); }
  void OnBody(absl::Cord body);

  // Refuses the call, unless its body has been read or it has ended. Returns whether it did. Any
  // thread may call it.
  bool End(const absl::Status& status);
  // The caller has left.
  void Cancel();

 private:
  bool TryReserve() override;
  bool IsGone() const override;
  void Release(bool reserved) override;
  void BeginRead() override;
  void Abort(const absl::Status& status) override { End(status); }

  // Returns true only once. Whoever gets that answers the call.
  bool EndReading();
  std::string_view Header(std::string_view name) const;
  absl::Status SetDeadline();
  void OnDeadline();
  void Run(absl::Cord body);
  // Sends the Call's answer. Any thread may call it.
  void Answer();
  void Send(HttpReply reply);

  HttpSite& site_;
  ServerState& state_ = site_.state;
  const boost::asio::executor_work_guard<LoopExecutor> loop_;
  const std::weak_ptr<HttpConnection> connection_;
  const size_t connection_id_;
  const HttpRoute& route_;
  HttpExchange exchange_;
  std::atomic<bool> cancelled_ = false;
  Call call_;
  std::optional<OpenCalls::Entry> open_;
  std::optional<LoopTimer> deadline_;
  bool compressed_ = false;
  // Whether the call already holds the memory that it is expected to need.
  bool reserved_ = false;
  bool sent_ = false;

  mutable absl::Mutex read_mutex_;
  bool read_over_ ABSL_GUARDED_BY(read_mutex_) = false;
};

}  // namespace kiln
