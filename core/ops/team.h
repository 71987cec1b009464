// Idle workers that join a thread's ops for a while.
//
// Ops do not use this: they see only Context::threads, and the functions in parallel.h. On a thread
// that has no team, those functions use a fixed number of OpenMP's threads.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "core/ops/op.h"

namespace kiln {

// The thread that has a team is its leader, and the others are its members. A member may come late,
// leave early, or never come.
class Team {
 public:
  // Makes `team` this thread's, until the scope ends.
  class Scope {
   public:
    explicit Scope(Team* team);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Team* const outer_;
  };

  // Null if this thread has none.
  static Team* Current();

  // How many members could join now, with `bytes_each` of scratch memory. That memory is set aside
  // until Discharge() returns it.
  virtual int Enlist(size_t bytes_each) = 0;
  virtual void Discharge(size_t bytes) = 0;

  // Calls `work(0)` on this thread, and `work(i)` for 0 < i < `threads` on the members that join
  // meanwhile. So `work(0)` must do whatever the others leave. Calls with one `i` do not overlap.
  // Returns once all have returned, and rethrows what any of them throws.
  virtual void Share(int threads, absl::FunctionRef<void(int)> work) = 0;

  // Whether this thread is a member that should return from `work`, and take no more of it.
  virtual bool ShouldLeave() = 0;

 protected:
  ~Team() = default;
};

// While it lives, `context.threads` also counts the members that could join this thread's team.
class Reinforcement {
 public:
  Reinforcement(Context& context, size_t scratch_bytes_per_thread)
      : context_(context),
        team_(context.threads == 1 ? Team::Current() : nullptr),
        members_(team_ == nullptr ? 0 : team_->Enlist(scratch_bytes_per_thread)),
        bytes_(members_ * scratch_bytes_per_thread) {
    context_.threads += members_;
  }
  Reinforcement(const Reinforcement&) = delete;
  Reinforcement& operator=(const Reinforcement&) = delete;
  ~Reinforcement() {
    context_.threads -= members_;
    if (bytes_ > 0) team_->Discharge(bytes_);
  }

 private:
  Context& context_;
  Team* const team_;
  const int members_;
  const size_t bytes_;
};

}  // namespace kiln
