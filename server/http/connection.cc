#include "server/http/connection.h"

#include <poll.h>

#include <algorithm>
#include <boost/asio/ssl/error.hpp>
#include <boost/asio/write.hpp>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"
#include "server/http/http_call.h"

namespace kiln {
namespace {

constexpr size_t kShortReadBytes = 4 << 10;
constexpr size_t kLongReadBytes = 64 << 10;
// After a refusal, it is cheaper to read a body up to this size than to have the caller reconnect.
constexpr size_t kMostSkippedBytes = 64 << 10;
constexpr std::chrono::seconds kLingerQuiet(5);

}  // namespace

HttpConnection::HttpConnection(HttpSite& site, HttpSocket socket,
                               std::function<void(HttpConnection&)> closed)
    : site_(site),
      socket_(std::move(socket)),
      closed_(std::move(closed)),
      id_(absl::HashOf(this, opened_.time_since_epoch().count())) {}

void HttpConnection::Start() {
  parser_.emplace();
  Enter(Stage::kIdle, settings_.http_idle_timeout);
  if (tls_context_ == nullptr) return Read();
  Enter(Stage::kIdle, std::min(settings_.read_timeout, settings_.http_idle_timeout));
  tls_.emplace(socket_, *tls_context_);
  tls_->async_handshake(boost::asio::ssl::stream_base::server,
                        [self = shared_from_this()](boost::system::error_code error) {
                          if (error) return self->Close();
                          self->Read();
                        });
}

void HttpConnection::Close() {
  if (stage_ == Stage::kClosed) return;
  const std::shared_ptr<HttpConnection> self = shared_from_this();
  Enter(Stage::kClosed);
  boost::system::error_code ignored;
  ignored = socket_.close(ignored);
  if (const std::shared_ptr<HttpCall> call = std::exchange(call_, nullptr)) call->Cancel();
  closed_(*this);
}

void HttpConnection::Enter(Stage stage, absl::Duration limit) {
  stage_ = stage;
  entered_ = Clock::now();
  expires_ = limit == absl::InfiniteDuration() ? Clock::time_point::max()
                                               : entered_ + absl::ToChronoNanoseconds(limit);
}

void HttpConnection::Sweep(Clock::time_point now) {
  if (stage_ == Stage::kHead && now >= expires_) {
    return RefuseHead(
        Refusal("read_timeout", absl::DeadlineExceededError(absl::StrCat(
                                    "the headers did not arrive within --read-timeout, which is ",
                                    settings_.read_timeout))));
  }
  // Read() has stopped, and so would not see the caller leave.
  if (stage_ == Stage::kCalling && !reading_ && !input_ended_) {
    pollfd watched{.fd = socket_.native_handle(), .events = POLLRDHUP};
    if (poll(&watched, 1, 0) > 0) return Close();
  }
  const bool quiet =
      stage_ == Stage::kLingering && now >= std::max(entered_, last_read_) + kLingerQuiet;
  if (now >= expires_ || quiet) Close();
}

std::optional<std::pair<bool, HttpConnection::Clock::time_point>> HttpConnection::RankIfWaiting(
    Clock::time_point time) const {
  if (stage_ == Stage::kCalling || entered_ >= time) return std::nullopt;
  return std::pair(call_ != nullptr, entered_);
}

void HttpConnection::Read() {
  const bool in_body = stage_ == Stage::kBody || stage_ == Stage::kLingering;
  // Nothing is parsed during a call, so what comes early is bounded here.
  const bool full = input_.size() >= RequestParser::kMaxHeadBytes;
  if (reading_ || input_ended_ || full || stage_ == Stage::kClosed) return;
  reading_ = true;
  const bool more_likely = in_body && parser_->head.body_bytes.value_or(SIZE_MAX) > kShortReadBytes;
  const size_t size = more_likely ? kLongReadBytes : kShortReadBytes;
  if (landing_.size() != size) landing_ = std::vector<char>(size);
  auto done = [self = shared_from_this()](boost::system::error_code error, size_t bytes) {
    self->OnRead(error, bytes);
  };
  if (tls_) return tls_->async_read_some(boost::asio::buffer(landing_), std::move(done));
  socket_.async_read_some(boost::asio::buffer(landing_), std::move(done));
}

void HttpConnection::OnRead(boost::system::error_code error, size_t bytes) {
  reading_ = false;
  if (stage_ == Stage::kClosed) return;
  if (error == boost::asio::error::eof || error == boost::asio::ssl::error::stream_truncated) {
    return OnEndOfInput();
  }
  if (error) return Close();
  input_.append(landing_.data(), bytes);
  Advance();
}

// A caller that has only stopped sending looks the same as one that has left. So its call is
// cancelled, and whatever reply that leads to is still written.
void HttpConnection::OnEndOfInput() {
  input_ended_ = true;
  if (stage_ == Stage::kReplying) return;
  if (call_ == nullptr) return Close();
  call_->Cancel();
}

void HttpConnection::Advance() {
  if (stage_ == Stage::kSkipping) SkipBody();
  if (stage_ == Stage::kIdle) {
    // Some clients end a body with a line break that its length leaves out.
    input_.erase(0, input_.find_first_not_of("\r\n"));
    if (!input_.empty()) Enter(Stage::kHead, settings_.read_timeout);
  }
  if (stage_ == Stage::kHead) ParseHead();
  if (stage_ == Stage::kBody) ParseBody();
  if (stage_ == Stage::kLingering) {
    input_.clear();
    last_read_ = Clock::now();
  }
  Read();
}

absl::Status HttpConnection::Parse() {
  ABSL_ASSIGN_OR_RETURN(const size_t taken, parser_->Feed(input_));
  input_.erase(0, taken);
  return absl::OkStatus();
}

void HttpConnection::ParseHead() {
  if (const absl::Status status = Parse(); !status.ok()) return RefuseHead(status);
  if (!parser_->has_head()) return;
  Enter(Stage::kCalling);
  RequestHead& head = parser_->head;
  // A body that is already here needs no turn to be read. Parsing it cannot fail.
  if (head.body_bytes.value_or(SIZE_MAX) <= input_.size()) Parse().IgnoreError();
  HttpExchange exchange{.headers = std::move(head.headers)};
  const auto [status, route] = site_.router.Find(head.method, head.target, exchange);
  if (!status.ok()) return Refuse(status, *route, exchange);
  const auto call = std::make_shared<HttpCall>(site_, *this, *route, std::move(exchange));
  call_ = call;
  if (!call->Open(head.body_bytes)) return;
  if (!parser_->done()) return call->AwaitTurn();
  call->OnBody(std::exchange(parser_->body, {}));
}

void HttpConnection::ReadBody() {
  if (stage_ != Stage::kCalling) return;
  // The call's ReadQueue times it.
  Enter(Stage::kBody);
  if (parser_->head.expects_continue) {
    output_.Append("HTTP/1.1 100 Continue\r\n\r\n");
    Write();
  }
  Advance();
}

void HttpConnection::ParseBody() {
  absl::Status status = Parse();
  if (status.ok()) status = call_->CheckSize(parser_->body.size());
  if (!status.ok()) {
    parser_->head.keep_alive = false;
    Enter(Stage::kCalling);
    call_->End(status);
  } else if (parser_->done()) {
    Enter(Stage::kCalling);
    call_->OnBody(std::exchange(parser_->body, {}));
  }
}

void HttpConnection::SkipBody() {
  if (!Parse().ok()) return Close();
  parser_->body.Clear();
  if (parser_->done()) AwaitRequest();
}

void HttpConnection::AwaitRequest() {
  parser_.emplace();
  if (input_.capacity() > 2 * kShortReadBytes) input_.shrink_to_fit();
  Enter(Stage::kIdle, settings_.http_idle_timeout);
}

void HttpConnection::Refuse(const absl::Status& status, const HttpRoute& route,
                            const HttpExchange& exchange) {
  const auto header = [&](std::string_view name) {
    const std::string* value = FindHeader(exchange.headers, name);
    return value == nullptr ? std::string() : *value;
  };
  site_.state.recorder.Record(
      {"unknown"}, status,
      {.traceparent = header("traceparent"), .request_id = header("x-request-id")});
  // No API's own codes apply to a request that has not reached it.
  const bool malformed = absl::IsInvalidArgument(status) && !status.GetPayload(kHttpCodePayload);
  HttpReply reply = ErrorReply(malformed ? WithHttpCode(400, status) : status, route.error_shape);
  reply.headers.insert(reply.headers.end(), exchange.reply_headers.begin(),
                       exchange.reply_headers.end());
  reply.RepeatId(exchange.headers);
  Reply(std::move(reply));
}

void HttpConnection::RefuseHead(const absl::Status& status) {
  RequestHead& head = parser_->head;
  head.keep_alive = false;
  HttpExchange unused;
  Refuse(status, *site_.router.Find(head.method, head.target, unused).route,
         {.headers = std::move(head.headers)});
}

void HttpConnection::Reply(HttpReply reply) {
  if (stage_ == Stage::kClosed) return;
  const RequestHead& head = parser_->head;
  const bool skippable = stage_ == Stage::kCalling && !head.expects_continue &&
                         head.body_bytes.value_or(SIZE_MAX) <= kMostSkippedBytes;
  const absl::Duration age = settings_.max_connection_age;
  const bool old = age > absl::ZeroDuration() && absl::FromChrono(Clock::now() - opened_) >= age;
  keep_alive_ = head.keep_alive && (parser_->done() || skippable) && !input_ended_ && !old &&
                !site_.winding_down;
  parser_->body.Clear();
  Enter(Stage::kReplying, settings_.write_timeout);
  output_.Append(reply.FormatHead(keep_alive_));
  if (head.method != "HEAD") output_.Append(std::move(reply.body));
  Write();
}

void HttpConnection::Write() {
  if (!writing_.empty()) return;
  writing_ = std::exchange(output_, {});
  std::vector<boost::asio::const_buffer> buffers;
  for (const std::string_view chunk : writing_.Chunks()) {
    buffers.emplace_back(chunk.data(), chunk.size());
  }
  // By default Asio writes only 64 KiB at a time.
  const auto all = [](boost::system::error_code error, size_t /*written*/) -> size_t {
    return error ? 0 : 1 << 20;
  };
  auto done = [self = shared_from_this()](boost::system::error_code error, size_t /*written*/) {
    self->writing_.Clear();
    if (error || self->stage_ == Stage::kClosed) return self->Close();
    if (!self->output_.empty()) return self->Write();
    if (self->stage_ == Stage::kReplying) self->OnReplied();
  };
  if (tls_) return boost::asio::async_write(*tls_, buffers, all, std::move(done));
  boost::asio::async_write(socket_, buffers, all, std::move(done));
}

void HttpConnection::OnReplied() {
  call_ = nullptr;
  if (input_ended_) return Close();
  if (!keep_alive_) {
    boost::system::error_code ignored;
    ignored = socket_.shutdown(HttpSocket::shutdown_send, ignored);
    Enter(Stage::kLingering, std::max(settings_.read_timeout, absl::FromChrono(kLingerQuiet)));
  } else if (parser_->done()) {
    AwaitRequest();
  } else {
    Enter(Stage::kSkipping, settings_.read_timeout);
  }
  Advance();
}

}  // namespace kiln
