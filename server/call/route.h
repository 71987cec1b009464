// One method of a protocol, described independently of the transport.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/engine/job.h"
#include "core/optimizer/budget.h"
#include "core/resources/limits.h"
#include "server/access/role.h"

namespace kiln {

struct HttpExchange;
struct ServerState;

// The further messages of an upload or a download. Not thread-safe. Both calls block, and fail if
// the caller leaves or stalls.
class MessageStream {
 public:
  // False after the caller's last message.
  virtual absl::StatusOr<bool> Read(absl::Cord& message) = 0;
  virtual absl::Status Write(absl::Cord message) = 0;

 protected:
  ~MessageStream() = default;
};

struct ActionContext {
  ServerState& state;
  // Fails once the caller has left, or its deadline has passed.
  std::function<absl::Status()> wanted;
  // Set only for Runs::kOnTrainer.
  const train::Budget* budget = nullptr;
  // Only for an upload or a download.
  MessageStream* stream = nullptr;
};

// The work of a request that does not run on the engine. It returns the encoded reply.
using Action = absl::AnyInvocable<absl::StatusOr<absl::Cord>(const ActionContext&)>;

// Counts this many more bytes against --max-admitted-bytes, for a text format that takes memory to
// parse or to write. Call it before using them.
using Reserve = absl::FunctionRef<absl::Status(size_t)>;

// Encodes the engine's successful response, where how to do so depends on the request's body.
using ReplyEncoder =
    absl::AnyInvocable<absl::StatusOr<absl::Cord>(const Request&, const Response&, Reserve)>;

struct Route {
  enum class Runs : uint8_t {
    // These three carry tensors, texts or images, and count against --max-admitted-requests and
    // --max-admitted-bytes.
    kOnEngine,
    kOnTasks,
    kOnTrainer,
    // These two count against their role's Allowance.
    kAtOnce,    // On the transport's thread, so it must not block.
    kOnThread,  // On a thread of its own.
  };

  enum class Messages : uint8_t {
    kOneEach,
    // Many requests, answered in order. On the engine each has a status of its own. With
    // Runs::kAtOnce, the first failure ends the stream.
    kStream,
    // One request, answered again whenever the server's readiness changes the answer. Only with
    // Runs::kAtOnce.
    kWatch,
    // The action reads more messages (upload), or writes messages instead of one reply (download).
    // Only with Runs::kOnThread.
    kUpload,
    kDownload,
  };

  // What `decode` fills in: `request` for Runs::kOnEngine, `task` for Runs::kOnTasks, and otherwise
  // `action`.
  struct Decoded {
    Request& request;
    Action& action;
    std::unique_ptr<Task>& task;
    const ServerState& state;
    // For Runs::kOnEngine, if the route has no `encode`.
    ReplyEncoder& encoder;
    // What it counts is released once the request has been planned.
    Reserve reserve;
    // Null unless the route is an HttpRoute's.
    HttpExchange* http;
  };

  // As on the wire: "/kiln.v1.Inference/Execute".
  std::string_view path;
  Role role;
  Runs runs;
  // Fills in as much of the request as it can, even if it fails.
  absl::Status (*decode)(const absl::Cord& body, const Limits& limits, Decoded decoded);
  // Encodes the engine's response. It is called for a failed response only on a stream.
  absl::Cord (*encode)(const Request& request, const Response& response) = nullptr;
  Messages messages = Messages::kOneEach;
  // False for calls that would only dilute the metrics and the log, such as probes.
  bool records_success = true;

  // "kiln.v1.Inference".
  std::string_view service() const { return path.substr(1, path.rfind('/') - 1); }
  // As in the metrics: "Execute".
  std::string_view name() const { return path.substr(path.rfind('/') + 1); }
  bool carries_tensors() const { return runs != Runs::kAtOnce && runs != Runs::kOnThread; }
};

}  // namespace kiln
