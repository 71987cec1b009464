// The one check that every call of every service passes, before gRPC reads its body.

#pragma once

#include <grpcpp/security/auth_metadata_processor.h>

#include <atomic>
#include <cstdint>
#include <string_view>

#include "server/access/bearer_tokens.h"
#include "server/config/settings.h"
#include "server/telemetry/call_recorder.h"

namespace kiln {

// Thread-safe.
class Gate final : public grpc::AuthMetadataProcessor {
 public:
  enum class State : uint8_t {
    // Nothing passes, since gRPC's health service says "serving" until it is told otherwise.
    kStarting,
    kOpen,
    // Only health passes.
    kClosing,
  };

  Gate(const Settings& settings, CallRecorder& recorder);

  // Reads the tokens' files.
  absl::Status Refresh();
  void Set(State state) { state_ = state; }

  // Whether the method at `path` may be called with this value of the header `authorization`.
  absl::Status Check(std::string_view path, std::string_view authorization) const;

  bool IsBlocking() const override { return false; }
  grpc::Status Process(const InputMetadata& headers, grpc::AuthContext* context,
                       OutputMetadata* consumed, OutputMetadata* response) override;

 private:
  CallRecorder& recorder_;
  BearerTokens caller_tokens_;
  BearerTokens admin_tokens_;
  std::atomic<State> state_ = State::kStarting;
};

// The check on --health-address, which does not tell a right token from a wrong one. Thread-safe.
class HealthGate final : public grpc::AuthMetadataProcessor {
 public:
  // `gate` must outlive it.
  explicit HealthGate(const Gate& gate) : gate_(gate) {}

  bool IsBlocking() const override { return false; }
  grpc::Status Process(const InputMetadata& headers, grpc::AuthContext* context,
                       OutputMetadata* consumed, OutputMetadata* response) override;

 private:
  const Gate& gate_;
};

}  // namespace kiln
