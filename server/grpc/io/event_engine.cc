#include "server/grpc/io/event_engine.h"

#include <grpc/event_engine/event_engine.h>
#include <grpcpp/impl/server_builder_option.h>

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/grpc/io/event_loop.h"
#include "server/grpc/io/socket_listener.h"

namespace kiln {
namespace {

constexpr const char* kBeforeReadArgument = "kiln.before_read";

// The builder owns it, and the listener copies the function while the server is being built.
class BeforeReadOption final : public grpc::ServerBuilderOption {
 public:
  explicit BeforeReadOption(BeforeRead before_read) : before_read_(std::move(before_read)) {}

  void UpdateArguments(grpc::ChannelArguments* arguments) override {
    arguments->SetPointer(kBeforeReadArgument, &before_read_);
  }
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* /*all*/) override {}

 private:
  BeforeRead before_read_;
};

// Timers, name lookups and outgoing connections stay with gRPC's own engine.
class LoopEngine final : public grpc_events::EventEngine {
 public:
  explicit LoopEngine(std::unique_ptr<EventLoop> loop) : loop_(std::move(loop)) {}

  void Run(absl::AnyInvocable<void()> closure) override { loop_->Post(std::move(closure)); }
  void Run(Closure* closure) override {
    loop_->Post([closure] { closure->Run(); });
  }
  bool IsWorkerThread() override { return loop_->IsCurrent(); }

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
      const grpc_events::EndpointConfig& config,
      std::unique_ptr<grpc_events::MemoryAllocatorFactory> allocators) override {
    const auto* before_read = static_cast<BeforeRead*>(config.GetVoidPointer(kBeforeReadArgument));
    return MakeSocketListener(*loop_, *stock_, std::move(on_accept), std::move(on_shutdown),
                              std::move(allocators), before_read ? *before_read : BeforeRead());
  }

  TaskHandle RunAfter(Duration when, Closure* closure) override {
    return stock_->RunAfter(when, closure);
  }
  TaskHandle RunAfter(Duration when, absl::AnyInvocable<void()> closure) override {
    return stock_->RunAfter(when, std::move(closure));
  }
  bool Cancel(TaskHandle handle) override { return stock_->Cancel(handle); }

  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return stock_->GetDNSResolver(options);
  }

  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const grpc_events::EndpointConfig& config,
                           grpc_events::MemoryAllocator allocator, Duration timeout) override {
    return stock_->Connect(std::move(on_connect), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return stock_->CancelConnect(handle); }

 private:
  const std::unique_ptr<EventLoop> loop_;
  const std::shared_ptr<EventEngine> stock_ = grpc_events::CreateEventEngine();
};

}  // namespace

absl::Status RunGrpcOnEventLoop(int cpus) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<EventLoop> loop, EventLoop::Start(cpus));
  grpc_events::SetDefaultEventEngine(std::make_shared<LoopEngine>(std::move(loop)));
  return absl::OkStatus();
}

void CallBeforeReads(grpc::ServerBuilder& builder, BeforeRead before_read) {
  builder.SetOption(std::make_unique<BeforeReadOption>(std::move(before_read)));
}

}  // namespace kiln
