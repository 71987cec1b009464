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
class ImplementationLog {
 public:
  ImplementationLog() : outer_(std::exchange(Slot(), this)) {}
  ImplementationLog(const ImplementationLog&) = delete;
  ImplementationLog& operator=(const ImplementationLog&) = delete;
  ~ImplementationLog() { Slot() = outer_; }

  // Null if this thread has none.
  static ImplementationLog* Current() { return Slot(); }

  void Note(std::string_view implementation) {
    if (std::ranges::count(names_, implementation) == 0) names_.emplace_back(implementation);
  }

  // Those noted since the last call, each once.
  std::vector<std::string> Take() { return std::exchange(names_, {}); }

 private:
  static ImplementationLog*& Slot() {
    thread_local ImplementationLog* current = nullptr;
    return current;
  }

  ImplementationLog* outer_;
  std::vector<std::string> names_;
};

}  // namespace kiln
