// Tells which of oneDNN's implementations an op ran. Needs none of oneDNN's headers.

#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln {

// While one lives, it notes the primitives that its thread runs. That thread takes a part of any
// ParallelFor(), so it sees what the others run too.
class Trace {
 public:
  Trace() : outer_(std::exchange(Slot(), this)) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { Slot() = outer_; }

  // Null if this thread has none.
  static Trace* Current() { return Slot(); }

  void Note(std::string_view implementation) {
    if (std::ranges::count(names_, implementation) == 0) names_.emplace_back(implementation);
  }

  // Those noted since the last call, each once.
  std::vector<std::string> Take() { return std::exchange(names_, {}); }

 private:
  static Trace*& Slot() {
    thread_local Trace* current = nullptr;
    return current;
  }

  Trace* outer_;
  std::vector<std::string> names_;
};

}  // namespace kiln
