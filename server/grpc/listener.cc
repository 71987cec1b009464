#include "server/grpc/listener.h"

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/config/address.h"

namespace kiln {
namespace {

int Milliseconds(absl::Duration time) { return static_cast<int>(absl::ToInt64Milliseconds(time)); }

void ConfigureTransport(const Settings& settings, grpc::ServerBuilder& builder) {
  // gRPC's refusal names no flag, so set its limit higher: Kiln then refuses a request that is only
  // a little too large, with a better message.
  const size_t limit = settings.limits.request_bytes;
  builder.SetMaxReceiveMessageSize(static_cast<int>(limit + limit / 4 + (4 << 20)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(settings.limits.look_ahead_bytes));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, settings.bdp_probe ? 1 : 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // Calls in progress carry on past the age; only new ones need a new connection.
  if (settings.max_connection_age > absl::ZeroDuration()) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(settings.max_connection_age));
  }
  // Pings find a caller that has vanished from an idle stream.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(absl::Minutes(1)));
  // Only a backstop behind MemoryGuard, since gRPC enforces it by ending calls at random.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(settings.limits.memory_bytes / 10 * 9));
}

}  // namespace

absl::StatusOr<Listener> Listener::ForCalls(const Settings& settings,
                                            std::shared_ptr<grpc::ServerCredentials> credentials,
                                            Router& router) {
  grpc::ServerBuilder builder;
  ConfigureTransport(settings, builder);
  return Start(builder, settings.address, std::move(credentials), router);
}

absl::StatusOr<Listener> Listener::ForHealth(const Settings& settings,
                                             std::shared_ptr<grpc::ServerCredentials> credentials,
                                             Router& router) {
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(4 << 10);
  return Start(builder, settings.health_address, std::move(credentials), router);
}

absl::StatusOr<Listener> Listener::Start(grpc::ServerBuilder& builder, const std::string& address,
                                         std::shared_ptr<grpc::ServerCredentials> credentials,
                                         Router& router) {
  ABSL_RETURN_IF_ERROR(CheckFree(address));
  builder.RegisterCallbackGenericService(&router);
  // Callers may ping far more often than gRPC allows by default, with or without a call.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 50);
  // Otherwise a second server would share the port, and take some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  int port = 0;
  builder.AddListeningPort(address, std::move(credentials), &port);
  Listener listener;
  listener.server_ = builder.BuildAndStart();
  if (listener.server_ == nullptr) return absl::UnavailableError("cannot listen");
  listener.address_ = WithPort(address, port);
  return listener;
}

void Listener::Stop() {
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

}  // namespace kiln
