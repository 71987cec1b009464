#include "server/call/intake.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/log/log.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "core/resources/machine.h"

namespace kiln {
namespace {

// This must exceed the time of large reads that share one core. Otherwise they would count as
// stalled, and more would start.
constexpr std::chrono::milliseconds kTensorPatience(500);
// A stream may have nothing to send, and a health check must not wait for long.
constexpr std::chrono::milliseconds kShortPatience(100);

// The system can drop a file's pages, so under a very small limit the code does not count in full.
size_t ResidentBytes(size_t limit) {
  const ProcessMemory memory = MeasureProcess();
  return memory.resident - memory.file_backed + std::min(memory.file_backed, limit / 8);
}

ReadQueue::Options ReadOptions(const Admission& admission, std::chrono::milliseconds patience,
                               absl::Duration timeout) {
  return {[&admission] { return admission.free_bytes(); }, patience,
          absl::ToChronoNanoseconds(timeout)};
}

}  // namespace

Intake::Intake(const Settings& settings, Engine& engine, Caches& caches)
    : senders(settings.limits),
      held_calls((settings.limits.admitted_requests + 1) / 2),
      admission_(engine.admission()),
      tensor_reads_(ReadOptions(admission_, kTensorPatience, settings.read_timeout)),
      other_reads_(ReadOptions(admission_, kShortPatience, settings.read_timeout)),
      // A stream may stay idle for as long as it likes.
      stream_reads_(ReadOptions(admission_, kShortPatience, absl::InfiniteDuration())),
      guard_(
          settings.limits.memory_bytes, admission_.budget(), caches,
          [limit = settings.limits.memory_bytes] { return ResidentBytes(limit); },
          [this](Shortage shortage) { Shed(shortage); }),
      sweeper_(absl::FromChrono(kShortPatience / 2), [this] { Sweep(); }),
      guard_thread_([this] { return guard_.Check(); }) {
  engine.CallBeforeRuns([this](size_t bytes) { guard_.MakeRoom(bytes); });
}

absl::StatusOr<Admission::Ticket> Intake::Admit(size_t bytes) {
  absl::StatusOr<Admission::Ticket> ticket = admission_.Admit(bytes);
  if (ticket.ok() || RefusalReason(ticket.status()) != "admitted_requests") return ticket;
  const auto stalled = std::chrono::steady_clock::now() - std::chrono::seconds(2);
  const absl::Status why = About("the request was slow to arrive", ticket.status());
  if (!tensor_reads_.AbortOldest(stalled, why)) return ticket;
  return admission_.Admit(bytes);
}

ReadQueue& Intake::QueueFor(const Route& route) {
  if (route.messages == Route::Messages::kStream) return stream_reads_;
  return route.carries_tensors() ? tensor_reads_ : other_reads_;
}

void Intake::OnDireShortage(std::function<void(size_t)> squeeze) {
  absl::MutexLock lock(mutex_);
  squeeze_ = std::move(squeeze);
}

void Intake::Sweep() {
  const auto now = std::chrono::steady_clock::now();
  held_calls.Sweep(now);
  for (ReadQueue* queue : {&tensor_reads_, &other_reads_, &stream_reads_}) queue->Sweep(now);
}

void Intake::Shed(Shortage shortage) {
  const auto now = std::chrono::steady_clock::now();
  const absl::Status why =
      Overload("memory", "the server came close to --max-memory-bytes while waiting for a request");
  held_calls.Shed(why);
  tensor_reads_.Shed(shortage, why, now);
  other_reads_.Shed(shortage, why, now);
  // An idle stream cannot be told from one whose request is arriving, so streams are ended last.
  if (shortage != Shortage::kTight) stream_reads_.Shed(shortage, why, now);
  LOG_EVERY_N_SEC(WARNING, 10) << "memory is close to --max-memory-bytes, so the requests that "
                                  "are still arriving are refused";
  if (shortage != Shortage::kDire) return;
  absl::MutexLock lock(mutex_);
  if (squeeze_) squeeze_(admission_.budget().ForRequests());
}

}  // namespace kiln
