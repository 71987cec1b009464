#include "server/http/http_call.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <chrono>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "server/http/connection.h"
#include "server/http/inflate.h"
#include "server/http/web_pages.h"

namespace kiln {
namespace {

// A loop decodes a body up to this size itself, in less than a millisecond.
constexpr size_t kMostBytesDecodedOnLoop = 64 << 10;

}  // namespace

HttpCall::HttpCall(HttpSite& site, HttpConnection& connection, const HttpRoute& route,
                   HttpExchange exchange)
    : site_(site),
      loop_(connection.executor()),
      connection_(connection.weak_from_this()),
      connection_id_(connection.id()),
      route_(route),
      exchange_(std::move(exchange)),
      call_(route.route, site.state) {
  call_.job.cancelled = &cancelled_;
  call_.http = &exchange_;
}

std::string_view HttpCall::Header(std::string_view name) const {
  const std::string* value = FindHeader(exchange_.headers, name);
  return value == nullptr ? std::string_view() : *value;
}

bool HttpCall::Open(std::optional<size_t> body_bytes) {
  const absl::Status from_page =
      CheckNotFromWebPage(exchange_.headers, state_.settings, site_.loopback);
  if (!from_page.ok()) return !End(from_page);
  // It is called under a lock, where the call must be neither answered nor destroyed.
  const auto replace = [this] {
    boost::asio::post(loop_.get_executor(), [weak = weak_from_this()] {
      if (const std::shared_ptr<HttpCall> self = weak.lock()) self->Cancel();
    });
  };
  if (!call_.Open({.authorization = Header("authorization"),
                   .connection = connection_id_,
                   .cancel = replace,
                   .traceparent = Header("traceparent"),
                   .request_id = Header("x-request-id"),
                   .body_bytes = body_bytes})) {
    EndReading();
    Answer();
    return false;
  }
  // The connection itself ends a write that stalls, so the entry is only for the drain.
  if (route_.route.carries_tensors()) open_.emplace(state_.open_calls, [] {});
  const absl::StatusOr<bool> compressed = IsCompressed(exchange_.headers);
  compressed_ = compressed.value_or(false);
  const absl::Status status = compressed.ok() ? SetDeadline() : compressed.status();
  return status.ok() || !End(status);
}

absl::Status HttpCall::SetDeadline() {
  const std::string_view text = Header("x-request-timeout");
  if (text.empty()) return absl::OkStatus();
  absl::Duration timeout;
  if (!absl::ParseDuration(text, &timeout) &&
      !absl::ParseDuration(absl::StrCat(text, "s"), &timeout)) {
    return WithHttpCode(
        400,
        Invalid("x-request-timeout must be a time such as 500ms or 2s, but is ", Quoted(text)));
  }
  timeout = std::clamp(timeout, absl::ZeroDuration(), absl::Hours(24 * 365));
  call_.job.deadline = absl::Now() + timeout;
  deadline_.emplace(loop_.get_executor(), absl::ToChronoNanoseconds(timeout));
  deadline_->async_wait([weak = weak_from_this()](boost::system::error_code error) {
    const std::shared_ptr<HttpCall> self = weak.lock();
    if (!error && self != nullptr) self->OnDeadline();
  });
  return absl::OkStatus();
}

// The engine drops a job that is late, but the caller is not kept waiting until it notices.
void HttpCall::OnDeadline() {
  const absl::Status late =
      Refusal("expired",
              absl::DeadlineExceededError("the deadline passed before the request had finished"));
  if (!End(late)) Send(ErrorReply(late, route_.error_shape));
}

void HttpCall::AwaitTurn() {
  const std::optional<Admission::Need>& need = call_.guess().need;
  if (!need) return Release(/*reserved=*/false);
  const auto now = std::chrono::steady_clock::now();
  const absl::Duration half = std::min((call_.job.deadline - absl::Now()) / 2, absl::Hours(1));
  state_.intake.held_calls.Hold(
      shared_from_this(), {connection_id_, need->queue, now + absl::ToChronoNanoseconds(half)},
      now);
}

bool HttpCall::TryReserve() {
  absl::MutexLock lock(read_mutex_);
  return !read_over_ && call_.job.ticket.TryReserve(*call_.guess().need);
}

bool HttpCall::IsGone() const {
  absl::MutexLock lock(read_mutex_);
  return read_over_;
}

void HttpCall::Release(bool reserved) {
  if (IsGone()) return;
  reserved_ = reserved;
  state_.intake.QueueFor(route_.route)
      .Wait(shared_from_this(), reserved ? 0 : call_.guess().body_bytes);
}

void HttpCall::BeginRead() {
  boost::asio::post(loop_.get_executor(), [this, self = shared_from_this()] {
    // It may have ended just before it joined the queue.
    if (IsGone()) return state_.intake.QueueFor(route_.route).Done(*this);
    if (const auto connection = connection_.lock()) connection->ReadBody();
  });
}

bool HttpCall::EndReading() {
  {
    absl::MutexLock lock(read_mutex_);
    if (std::exchange(read_over_, true)) return false;
  }
  state_.intake.QueueFor(route_.route).Done(*this);
  return true;
}

bool HttpCall::End(const absl::Status& status) {
  if (!EndReading()) return false;
  call_.Refuse(status);
  Answer();
  return true;
}

void HttpCall::Cancel() {
  cancelled_ = true;
  End(WithHttpCode(400, absl::CancelledError("the call ended before its request had arrived")));
}

void HttpCall::OnBody(absl::Cord body) {
  if (!EndReading()) return;
  if (!open_ && route_.route.role != Role::kAnyone) open_.emplace(state_.open_calls, [] {});
  if (!compressed_ && body.size() <= kMostBytesDecodedOnLoop) return Run(std::move(body));
  if (const absl::Status status = reserved_ ? absl::OkStatus() : call_.Hold(body.size());
      !status.ok()) {
    call_.Refuse(status);
    return Answer();
  }
  boost::asio::post(site_.decoders, [self = shared_from_this(), body = std::move(body)]() mutable {
    self->Run(std::move(body));
  });
}

void HttpCall::Run(absl::Cord body) {
  if (compressed_) {
    absl::StatusOr<absl::Cord> inflated = Inflate(body, [&](size_t bytes) -> absl::Status {
      ABSL_RETURN_IF_ERROR(About("once decompressed", call_.CheckSize(bytes)));
      return call_.Hold(body.size() + bytes);
    });
    if (!inflated.ok()) {
      call_.Refuse(inflated.status());
      return Answer();
    }
    body = *std::move(inflated);
  }
  if (!call_.Decode(std::exchange(body, {}))) return Answer();
  call_.Run([self = shared_from_this()] { self->Answer(); });
}

void HttpCall::Answer() {
  boost::asio::post(loop_.get_executor(), [this, self = shared_from_this()] {
    if (!call_.status().ok()) return Send(ErrorReply(call_.status(), route_.error_shape));
    Send({exchange_.code, exchange_.content_type, std::move(exchange_.reply_headers),
          std::move(call_.reply)});
  });
}

void HttpCall::Send(HttpReply reply) {
  deadline_.reset();
  const std::shared_ptr<HttpConnection> connection = connection_.lock();
  if (std::exchange(sent_, true) || connection == nullptr) return;
  reply.RepeatId(exchange_.headers);
  connection->Reply(std::move(reply));
}

}  // namespace kiln
