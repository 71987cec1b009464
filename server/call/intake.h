// Everything that stands between a call's headers and its body, for every transport.

#pragma once

#include <cstddef>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/engine/engine.h"
#include "core/os/periodic.h"
#include "core/resources/caches.h"
#include "core/resources/memory_guard.h"
#include "server/call/held_calls.h"
#include "server/call/read_queue.h"
#include "server/call/route.h"
#include "server/call/senders.h"
#include "server/config/settings.h"

namespace kiln {

// Thread-safe. The constructor's arguments must outlive it.
class Intake {
 public:
  Intake(const Settings& settings, Engine& engine, Caches& caches);

  // For a request with tensors. If the server is full, the request replaces one that has stalled.
  absl::StatusOr<Admission::Ticket> Admit(size_t bytes);

  ReadQueue& QueueFor(const Route& route);

  // For a transport that reads bodies before it knows their sizes. It may abort any read.
  void BeforeRead(size_t bytes) { guard_.BeforeRead(bytes); }

  // Has `squeeze` called as a last resort, with the bytes that the transport may keep.
  void OnDireShortage(std::function<void(size_t)> squeeze);

  Senders senders;
  HeldCalls held_calls;

 private:
  void Sweep();
  void Shed(Shortage shortage);

  Admission& admission_;
  // Separate, so that no kind of call waits behind another.
  ReadQueue tensor_reads_;
  ReadQueue other_reads_;
  ReadQueue stream_reads_;
  absl::Mutex mutex_;
  std::function<void(size_t)> squeeze_ ABSL_GUARDED_BY(mutex_);
  MemoryGuard guard_;
  Periodic sweeper_;
  Periodic guard_thread_;
};

}  // namespace kiln
