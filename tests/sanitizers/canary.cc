// Commits the fault that its argument names. tools/sanitize.sh fails unless each one is reported,
// so a run without reports cannot be the work of an option that hides them.

#include <atomic>
#include <climits>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <string_view>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace {

void UseAfterFree() {
  auto owner = std::make_unique<int>(1);
  const int* const value = owner.get();
  owner.reset();
  std::cout << *value << '\n';
}

void Overflow() {
  int largest = INT_MAX;
  std::cout << ++largest << '\n';
}

// On a thread that ends, so that no stack still holds the pointer.
void Leak() {
  std::thread([] { std::cout << new int(1) << '\n'; }).join();
}

// Two threads write one number, each while it holds its lock as `Lock` takes it.
template <typename Lock>
void WriteUnder(absl::Mutex& first, absl::Mutex& second) {
  // TSan remembers four accesses to each 8 bytes, so these two must not share theirs.
  alignas(8) int count = 0;
  alignas(8) std::atomic<int> writes = 0;
  const auto write = [&](absl::Mutex* mutex) {
    const Lock lock(*mutex);
    ++count;
    writes.fetch_add(1, std::memory_order_relaxed);
  };
  std::thread other(write, &first);
  // A relaxed atomic keeps the writes apart in time, and tells TSan of no order.
  while (writes.load(std::memory_order_relaxed) == 0) std::this_thread::yield();
  write(&second);
  other.join();
  std::cout << count << '\n';
}

void RaceUnderTwoMutexes() {
  absl::Mutex first;
  absl::Mutex second;
  WriteUnder<absl::MutexLock>(first, second);
}

void RaceUnderAReaderLock() {
  absl::Mutex mutex;
  WriteUnder<absl::ReaderMutexLock>(mutex, mutex);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)()> faults = {{"use-after-free", UseAfterFree},
                                                         {"overflow", Overflow},
                                                         {"leak", Leak},
                                                         {"two-mutexes", RaceUnderTwoMutexes},
                                                         {"reader-lock", RaceUnderAReaderLock}};
  if (argc != 2 || !faults.contains(argv[1])) return EXIT_FAILURE;
  faults.at(argv[1])();
}
