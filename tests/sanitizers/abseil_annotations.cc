// Tells TSan of the order that Abseil's locks give. The prebuilt library was compiled without TSan,
// which would otherwise take every access under an absl::Mutex for a race.
//
// A program's definition of a function takes the place of a shared library's. Each one here calls
// the library's, and marks what that acquires or releases. Nothing is suppressed.

#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

// NOLINTBEGIN(bugprone-reserved-identifier): TSan's own names.
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier)

#define KILN_TEXT_OF(name) #name
#define KILN_EXPANDED_TEXT_OF(name) KILN_TEXT_OF(name)

namespace {

using absl::synchronization_internal::KernelTimeout;

// The library's definition of a member function. `name` is the part of its symbol that follows
// Abseil's namespace.
template <typename Function>
Function* Original(std::string_view name) {
  const std::string version = KILN_EXPANDED_TEXT_OF(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  const std::string symbol =
      "_ZN4absl" + std::to_string(version.size()) + version + std::string(name);
  void* const found = dlsym(RTLD_NEXT, symbol.c_str());
  if (found == nullptr) {
    std::cerr << "Abseil's library has no " << symbol << '\n';
    std::abort();
  }
  return reinterpret_cast<Function*>(found);
}

// Readers release at an address of their own, which only writers acquire. So a write under a
// reader's lock still races with another reader.
void* ReadersOf(absl::Mutex* mutex) { return reinterpret_cast<char*>(mutex) + 1; }

void Acquired(absl::Mutex* mutex, bool write) {
  __tsan_acquire(mutex);
  if (write) __tsan_acquire(ReadersOf(mutex));
}

// Calls `wait` with a condition like `condition`. Any thread that holds the mutex may evaluate a
// waiter's condition, even one that is inside unlock() and so has marked its release already.
template <typename Wait>
bool WaitFor(absl::Mutex* mutex, const absl::Condition& condition, const Wait& wait) {
  struct Marked {
    // Not instrumented, since it must read its own members before it can acquire.
    __attribute__((no_sanitize("thread"))) static bool Evaluate(void* argument) {
      auto* const self = static_cast<Marked*>(argument);
      __tsan_acquire(self);
      __tsan_acquire(self->mutex);
      const bool holds = self->condition->Eval();
      __tsan_release(ReadersOf(self->mutex));
      return holds;
    }
    absl::Mutex* mutex;
    const absl::Condition* condition;
  } marked{mutex, &condition};
  const absl::Condition marked_condition(&Marked::Evaluate, static_cast<void*>(&marked));
  __tsan_release(&marked);
  return wait(marked_condition);
}

}  // namespace

#ifdef ABSL_HAVE_THREAD_SANITIZER
// The header then calls this, which a release build of the library lacks.
void absl::Mutex::Dtor() {}
#endif

void absl::Mutex::lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static auto* const original = Original<void(Mutex*)>("5Mutex4lockEv");
  original(this);
  Acquired(this, true);
}

void absl::Mutex::unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static auto* const original = Original<void(Mutex*)>("5Mutex6unlockEv");
  __tsan_release(this);
  original(this);
}

void absl::Mutex::lock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static auto* const original = Original<void(Mutex*)>("5Mutex11lock_sharedEv");
  original(this);
  Acquired(this, false);
}

void absl::Mutex::unlock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static auto* const original = Original<void(Mutex*)>("5Mutex13unlock_sharedEv");
  __tsan_release(ReadersOf(this));
  original(this);
}

bool absl::Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static auto* const original = Original<bool(Mutex*, const Condition&, KernelTimeout, bool)>(
      "5Mutex14LockWhenCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutEb");
  const bool holds = WaitFor(
      this, cond, [&](const Condition& marked) { return original(this, marked, t, write); });
  Acquired(this, write);
  return holds;
}

// These two take the caller for a writer, which every one of Kiln's is.
bool absl::Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static auto* const original = Original<bool(Mutex*, const Condition&, KernelTimeout)>(
      "5Mutex11AwaitCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutE");
  __tsan_release(this);
  const bool holds =
      WaitFor(this, cond, [&](const Condition& marked) { return original(this, marked, t); });
  Acquired(this, true);
  return holds;
}

bool absl::CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  static auto* const original = Original<bool(CondVar*, Mutex*, KernelTimeout)>(
      "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE");
  __tsan_release(mutex);
  const bool timed_out = original(this, mutex, t);
  Acquired(mutex, true);
  return timed_out;
}

// The library's own versions of these read and write the flag where TSan cannot see it.
void absl::Notification::Notify() {
  const MutexLock lock(mutex_);
  notified_yet_.store(true, std::memory_order_release);
}

bool absl::Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  const bool notified =
      mutex_.LockWhenWithTimeout(Condition(&HasBeenNotifiedInternal, &notified_yet_), timeout);
  mutex_.unlock();
  return notified;
}

void absl::Notification::WaitForNotification() const {
  WaitForNotificationWithTimeout(InfiniteDuration());
}
