// A task's team, made of the workers that the scheduler has no other use for.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/engine/scheduler.h"
#include "core/ops/team.h"

namespace kiln {

// While it lives, the thread that made it is its leader. Members may call Yield() and
// ShouldLeave(). It allocates nothing until a worker joins.
//
// Each member has a borrowed worker, and keeps it between steps that follow each other closely.
// When another task needs the worker, the member leaves if it is between pieces of work. If it is
// inside one, it stops in Yield(), and later finishes the piece on the leader's worker while the
// leader sleeps.
class BorrowedTeam final : public Team {
 public:
  // `spare_bytes` is the scratch memory that is left for the members of all teams.
  BorrowedTeam(Scheduler::Running& running, std::atomic<size_t>& spare_bytes)
      : running_(running), scheduler_(running.scheduler()), spare_bytes_(spare_bytes) {}
  ~BorrowedTeam();

  int Enlist(size_t bytes_each) override;
  void Discharge(size_t bytes) override { spare_bytes_ += bytes; }
  void Share(int threads, absl::FunctionRef<void(int)> work) override;
  bool ShouldLeave() override;

  // In place of Running::Yield(), on any of the team's threads.
  void Yield();

  // How long the members have worked, in all.
  std::chrono::nanoseconds members_time() const;

 private:
  struct Seat;

  // The seat in which this thread is working. Null on a leader.
  static Seat*& OwnSeat();
  // A member's life. Returns whether it still has its borrowed worker.
  static bool Serve(Seat& seat, Scheduler& scheduler);

  // Borrows workers for the seats that have work to do and no worker.
  void Recruit();
  // Returns once no member is inside the shared work.
  void AwaitMembers();

  Scheduler::Running& running_;
  Scheduler& scheduler_;
  std::atomic<size_t>& spare_bytes_;
  // A member may outlive the team, so it shares its seat.
  std::vector<std::shared_ptr<Seat>> seats_;
  // During Share(), its work and the number of seats that it uses.
  const absl::FunctionRef<void(int)>* work_ = nullptr;
  size_t open_seats_ = 0;
  const Scope scope_{this};
};

}  // namespace kiln
