#include "server/grpc/listener.h"

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/config/address.h"
#include "server/grpc/io/event_engine.h"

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
}

// Has gRPC free its buffers, by closing idle connections and then by ending calls at random, until
// it holds only `bytes`. A lasting quota would not do: it refuses new connections once it is
// reached.
void Squeeze(grpc::ResourceQuota& quota, size_t bytes) {
  quota.Resize(bytes);
  absl::SleepFor(absl::Milliseconds(5));
  quota.Resize(std::numeric_limits<int64_t>::max() / 2);
}

}  // namespace

absl::StatusOr<Listener> Listener::ForCalls(const Settings& settings,
                                            std::shared_ptr<grpc::ServerCredentials> credentials,
                                            Router& router, Intake& intake) {
  grpc::ServerBuilder builder;
  ConfigureTransport(settings, builder);
  const auto quota = std::make_shared<grpc::ResourceQuota>();
  builder.SetResourceQuota(*quota);
  intake.OnDireShortage([quota](size_t bytes) { Squeeze(*quota, bytes); });
  CallBeforeReads(builder, [&intake](size_t bytes) { intake.BeforeRead(bytes); });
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
