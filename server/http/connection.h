// One caller's HTTP/1.1 connection: reads its requests one at a time, and writes their replies.

#pragma once

#include <boost/asio/ssl/stream.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "server/http/reply.h"
#include "server/http/request_parser.h"
#include "server/http/site.h"

namespace kiln {

class HttpCall;

// Use it only on its socket's loop. It keeps reading while a call runs, which is how it learns that
// the caller has left.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using Clock = std::chrono::steady_clock;

  // `closed` is called once, when the socket has been closed.
  HttpConnection(HttpSite& site, HttpSocket socket, std::function<void(HttpConnection&)> closed);

  void Start();
  void Close();

  // For the current call, which then gets OnBody() or End().
  void ReadBody();
  // Answers the current call, whether or not its body has been read.
  void Reply(HttpReply reply);

  // Ends a wait for the caller that has gone on too long.
  void Sweep(Clock::time_point now);

  // For choosing a connection to close when there are too many: the lowest goes first. None unless
  // it has been waiting for its caller since before `time`.
  std::optional<std::pair<bool, Clock::time_point>> RankIfWaiting(Clock::time_point time) const;

  // Identifies it to Senders and HeldCalls.
  size_t id() const { return id_; }
  LoopExecutor executor() { return socket_.get_executor(); }

 private:
  enum class Stage : uint8_t {
    kIdle,  // Also during the TLS handshake.
    kHead,
    kCalling,  // The call is waiting to be read, or running.
    kBody,
    kReplying,
    // The reply has gone, and the rest of a short body is dropped.
    kSkipping,
    // The last reply has gone. To close a socket that has unread bytes resets the connection, and
    // the caller may then lose the reply. So what it sends is dropped, until it closes or is quiet.
    kLingering,
    kClosed,
  };

  void Enter(Stage stage, absl::Duration limit = absl::InfiniteDuration());
  void Read();
  void OnRead(boost::system::error_code error, size_t bytes);
  void OnEndOfInput();
  // Parses what the stage allows, and reads on.
  void Advance();
  absl::Status Parse();
  void ParseHead();
  void ParseBody();
  void SkipBody();
  void AwaitRequest();
  // Answers a request that has no route, or that has no valid head.
  void Refuse(const absl::Status& status, const HttpRoute& route, const HttpExchange& exchange);
  void RefuseHead(const absl::Status& status);
  void Write();
  void OnReplied();

  HttpSite& site_;
  const Settings& settings_ = site_.state.settings;
  HttpSocket socket_;
  const std::function<void(HttpConnection&)> closed_;
  const Clock::time_point opened_ = Clock::now();
  const size_t id_;
  const std::shared_ptr<HttpTls::Context> tls_context_ = site_.tls.context();
  std::optional<boost::asio::ssl::stream<HttpSocket&>> tls_;

  Stage stage_ = Stage::kIdle;
  Clock::time_point entered_;
  Clock::time_point expires_;

  // A read fills `landing_`, which is then added to `input_`, the bytes that are not parsed yet.
  std::vector<char> landing_;
  std::string input_;
  Clock::time_point last_read_;
  bool reading_ = false;
  bool input_ended_ = false;

  std::optional<RequestParser> parser_;
  // Kept until the reply has been written, since it accounts for the reply's memory.
  std::shared_ptr<HttpCall> call_;
  bool keep_alive_ = false;

  absl::Cord output_;
  // Empty unless a write is in progress.
  absl::Cord writing_;
};

}  // namespace kiln
