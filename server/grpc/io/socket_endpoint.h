// Carries the bytes of one gRPC connection, on an EventLoop.

#pragma once

#include <grpc/event_engine/event_engine.h>
#include <grpc/event_engine/memory_allocator.h>

#include <cstddef>
#include <functional>
#include <memory>

#include "server/grpc/io/event_loop.h"

namespace kiln {

namespace grpc_events = grpc_event_engine::experimental;

// Is told how many bytes are about to be read, by a task that holds no lock. It may be empty.
using BeforeRead = std::function<void(size_t)>;

// `socket` is connected, and is watched by `loop`. The bytes that are read count against
// `allocator` until gRPC frees them, and an idle connection holds no buffer.
std::unique_ptr<grpc_events::EventEngine::Endpoint> MakeSocketEndpoint(
    EventLoop& loop, std::unique_ptr<EventLoop::Socket> socket,
    const grpc_events::EventEngine::ResolvedAddress& local,
    const grpc_events::EventEngine::ResolvedAddress& peer, grpc_events::MemoryAllocator allocator,
    BeforeRead before_read);

}  // namespace kiln
