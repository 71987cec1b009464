#include "server/grpc/listener.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/server_builder_option.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/config/address.h"

namespace kiln {
namespace {

// Reflection adds itself to every server of the process.
struct WithoutReflection final : grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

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
  // Pings find a caller that has vanished from an idle stream. Callers may ping too.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(absl::Minutes(1)));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             Milliseconds(absl::Seconds(5)));
  // The memory quota is only a backstop, since gRPC enforces it by closing connections. The thread
  // quota applies to the reflection service.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(settings.machine.memory / 4 * 3).SetMaxThreads(256));
}

}  // namespace

absl::StatusOr<Listener> Listener::ForCalls(const Settings& settings,
                                            std::shared_ptr<grpc::ServerCredentials> credentials,
                                            Router& router) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  ConfigureTransport(settings, builder);
  builder.RegisterCallbackGenericService(&router);
  for (const auto& service : router.listings()) builder.RegisterService(service.get());
  return Start(builder, settings.address, std::move(credentials));
}

absl::StatusOr<Listener> Listener::ForHealth(const Settings& settings,
                                             std::shared_ptr<grpc::ServerCredentials> credentials,
                                             grpc::CallbackGenericService& generic) {
  grpc::ServerBuilder builder;
  builder.SetOption(std::make_unique<WithoutReflection>());
  builder.SetMaxReceiveMessageSize(4 << 10);
  builder.RegisterCallbackGenericService(&generic);
  return Start(builder, settings.health_address, std::move(credentials));
}

absl::StatusOr<Listener> Listener::Start(grpc::ServerBuilder& builder, const std::string& address,
                                         std::shared_ptr<grpc::ServerCredentials> credentials) {
  ABSL_RETURN_IF_ERROR(CheckFree(address));
  grpc::EnableDefaultHealthCheckService(true);
  // Otherwise a second server would share the port, and take some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  int port = 0;
  builder.AddListeningPort(address, std::move(credentials), &port);
  Listener listener;
  listener.server_ = builder.BuildAndStart();
  if (listener.server_ == nullptr) return absl::UnavailableError("cannot listen");
  listener.address_ = WithPort(address, port);
  listener.SetReady(false);
  listener.server_->GetHealthCheckService()->SetServingStatus("liveness", true);
  return listener;
}

void Listener::SetReady(bool ready) {
  server_->GetHealthCheckService()->SetServingStatus("", ready);
}

void Listener::Stop() {
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

}  // namespace kiln
