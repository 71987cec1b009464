// One method of a protocol, as any transport can serve it.

#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/engine/job.h"
#include "core/optimizer/budget.h"
#include "core/resources/limits.h"
#include "server/access/role.h"

namespace kiln {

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
  // Only on the trainer.
  const train::Budget* budget = nullptr;
  // Only for an upload or a download.
  MessageStream* stream = nullptr;
};

// What a request asks for, unless that is to run an op or a graph. It returns the encoded reply.
using Action = absl::AnyInvocable<absl::StatusOr<absl::Cord>(const ActionContext&)>;

struct Route {
  enum class Runs : uint8_t {
    // These two carry tensors, and are admitted against the limits of the flags.
    kOnEngine,
    kOnTrainer,
    // These two are admitted against their role's allowance.
    kAtOnce,    // On the transport's thread, so it must not block.
    kOnThread,  // On a thread of its own.
  };

  enum class Messages : uint8_t {
    kOneEach,
    // Many requests, each answered in order and with a status of its own. Only on the engine.
    kStream,
    // The action reads more messages, or writes some in place of a reply. Only on a thread.
    kUpload,
    kDownload,
  };

  // What `decode` fills in. The engine runs the request; otherwise there is an action.
  struct Decoded {
    Request& request;
    Action& action;
  };

  // As on the wire: "/kiln.v1.Inference/Execute".
  std::string_view path;
  Role role;
  Runs runs;
  // Fills in as much of the request as it can, even if it fails.
  absl::Status (*decode)(const absl::Cord& body, const Limits& limits, Decoded decoded);
  // For the engine's response. Except on a stream, it is given only those that succeeded.
  absl::Cord (*encode)(const Request& request, const Response& response) = nullptr;
  Messages messages = Messages::kOneEach;

  // As in the metrics: "Execute".
  std::string_view name() const { return path.substr(path.rfind('/') + 1); }
  bool carries_tensors() const { return runs == Runs::kOnEngine || runs == Runs::kOnTrainer; }
};

}  // namespace kiln
