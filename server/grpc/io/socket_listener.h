// Accepts gRPC's connections over TCP and unix sockets, on an EventLoop.

#pragma once

#include <grpc/event_engine/event_engine.h>
#include <grpc/event_engine/memory_allocator.h>

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/grpc/io/event_loop.h"
#include "server/grpc/io/socket_endpoint.h"

namespace kiln {

// `on_accept`, `on_shutdown` and `allocators` are those of EventEngine::CreateListener(). `loop`
// and `timers` must last until `on_shutdown` has been called.
//
// Both 0.0.0.0 and [::] mean every address of IPv4 and IPv6. A unix socket replaces one that is at
// its path, and is removed with the listener. No other process can share a port.
std::unique_ptr<grpc_events::EventEngine::Listener> MakeSocketListener(
    EventLoop& loop, grpc_events::EventEngine& timers,
    grpc_events::EventEngine::Listener::AcceptCallback on_accept,
    absl::AnyInvocable<void(absl::Status)> on_shutdown,
    std::unique_ptr<grpc_events::MemoryAllocatorFactory> allocators, BeforeRead before_read = {});

}  // namespace kiln
