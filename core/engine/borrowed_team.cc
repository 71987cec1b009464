#include "core/engine/borrowed_team.h"

#include <algorithm>
#include <exception>
#include <span>
#include <thread>
#include <utility>

namespace kiln {
namespace {

// Waking a thread takes tens of microseconds, and a model has a hundred short steps. So a thread
// polls for this long before it sleeps.
constexpr std::chrono::microseconds kPollTime(200);

// Returns false if `ready` has not come true in time.
bool PollBriefly(absl::FunctionRef<bool()> ready) {
  const auto end = Scheduler::Clock::now() + kPollTime;
  while (!ready()) {
    if (Scheduler::Clock::now() >= end) return false;
  }
  return true;
}

}  // namespace

// A member's place. It gets the same part of each step, whose data its core may still have.
struct alignas(64) BorrowedTeam::Seat {
  // As wide as a futex.
  enum State : int {
    kVacant,
    kWaiting,     // It has a member, which has no work.
    kOffered,     // The leader may still take the offer back.
    kWorking,     // On a borrowed worker.
    kSuspended,   // Inside the work, with no worker.
    kStandingIn,  // On the leader's worker.
    kClosed,      // The team is gone.
  };

  Seat(BorrowedTeam& team, int index) : team(team), index(index) {}

  bool Change(State from, State to) { return state.compare_exchange_strong(from, to); }
  void Announce(State to) {
    state = to;
    state.notify_all();
  }

  BorrowedTeam& team;
  const int index;
  std::atomic<State> state = kVacant;

  // The rest is the member's while it is inside the work, and otherwise the leader's.
  bool finished = false;
  bool leaving = false;
  std::exception_ptr failure;
  Scheduler::Clock::time_point since;
  std::chrono::nanoseconds time{};
};

BorrowedTeam::~BorrowedTeam() {
  for (const auto& seat : seats_) seat->state = Seat::kClosed;
}

BorrowedTeam::Seat*& BorrowedTeam::OwnSeat() {
  thread_local Seat* seat = nullptr;
  return seat;
}

int BorrowedTeam::Enlist(size_t bytes_each) {
  if (work_ != nullptr || scheduler_.recalling()) return 0;
  size_t members = scheduler_.idle();
  for (const auto& seat : seats_) members += seat->state == Seat::kWaiting ? 1 : 0;
  if (members == 0 || bytes_each == 0) return static_cast<int>(members);
  size_t spare = spare_bytes_;
  do {
    members = std::min(members, spare / bytes_each);
  } while (!spare_bytes_.compare_exchange_weak(spare, spare - members * bytes_each));
  return static_cast<int>(members);
}

void BorrowedTeam::Share(int threads, absl::FunctionRef<void(int)> work) {
  // Inside shared work, every thread is in use already.
  if (work_ != nullptr) return work(0);
  while (std::ssize(seats_) < threads - 1) {
    seats_.push_back(std::make_shared<Seat>(*this, seats_.size() + 1));
  }
  work_ = &work;
  open_seats_ = threads - 1;
  const auto seats = std::span(seats_).first(open_seats_);
  for (const auto& seat : seats) {
    seat->finished = false;
    seat->Change(Seat::kWaiting, Seat::kOffered);
  }
  std::exception_ptr failure;
  try {
    Recruit();
    work(0);
  } catch (...) {
    failure = std::current_exception();
  }
  AwaitMembers();
  work_ = nullptr;
  open_seats_ = 0;
  for (const auto& seat : seats) {
    if (seat->failure) failure = std::exchange(seat->failure, nullptr);
  }
  if (failure) std::rethrow_exception(failure);
}

void BorrowedTeam::Recruit() {
  for (const auto& seat : std::span(seats_).first(open_seats_)) {
    const Seat::State state = seat->state;
    if (state == Seat::kSuspended) {
      if (!scheduler_.Borrow()) return;
      seat->Announce(Seat::kWorking);
    } else if (state == Seat::kVacant && !seat->finished) {
      if (scheduler_.idle() == 0) return;
      seat->state = Seat::kOffered;
      const auto serve = [seat, &scheduler = scheduler_] { return Serve(*seat, scheduler); };
      if (!scheduler_.Lend(serve)) seat->state = Seat::kVacant;
    }
  }
}

void BorrowedTeam::AwaitMembers() {
  const auto seats = std::span(seats_).first(open_seats_);
  for (const auto& seat : seats) seat->Change(Seat::kOffered, Seat::kWaiting);
  for (;;) {
    Seat* busy = nullptr;
    for (const auto& seat : seats) {
      const Seat::State state = seat->state;
      if (state == Seat::kWorking) busy = seat.get();
      if (state != Seat::kSuspended) continue;
      seat->Announce(Seat::kStandingIn);
      seat->state.wait(Seat::kStandingIn);
    }
    if (busy == nullptr) return;
    if (!PollBriefly([&] { return busy->state != Seat::kWorking; })) {
      busy->state.wait(Seat::kWorking);
    }
  }
}

bool BorrowedTeam::Serve(Seat& seat, Scheduler& scheduler) {
  for (;;) {
    PollBriefly([&] {
      if (seat.state != Seat::kWaiting || scheduler.recalling()) return true;
      // Nothing waits for this thread, so any other, such as the transport's, may have the CPU.
      std::this_thread::yield();
      return false;
    });
    const Seat::State state = seat.state;
    if (state == Seat::kClosed) return true;
    const bool works = state == Seat::kOffered && !scheduler.recalling();
    if (!seat.Change(state, works ? Seat::kWorking : Seat::kVacant)) continue;
    if (!works) return true;

    seat.since = Scheduler::Clock::now();
    OwnSeat() = &seat;
    try {
      const Scope scope(&seat.team);
      (*seat.team.work_)(seat.index);
    } catch (...) {
      seat.failure = std::current_exception();
    }
    OwnSeat() = nullptr;
    const bool has_worker = seat.state == Seat::kWorking;
    if (has_worker) seat.time += Scheduler::Clock::now() - seat.since;
    seat.finished = !std::exchange(seat.leaving, false);
    const bool stays = has_worker && seat.finished;
    seat.Announce(stays ? Seat::kWaiting : Seat::kVacant);
    if (!stays) return has_worker;
  }
}

bool BorrowedTeam::ShouldLeave() {
  Seat* seat = OwnSeat();
  if (seat == nullptr) return false;
  seat->leaving = seat->leaving || scheduler_.recalling();
  return seat->leaving;
}

void BorrowedTeam::Yield() {
  Seat* seat = OwnSeat();
  if (seat == nullptr) {
    running_.Yield();
    return Recruit();
  }
  if (seat->state == Seat::kWorking && scheduler_.GiveBackIfRecalled()) {
    seat->time += Scheduler::Clock::now() - seat->since;
    seat->Announce(Seat::kSuspended);
    seat->state.wait(Seat::kSuspended);
    seat->since = Scheduler::Clock::now();
  }
  if (seat->state == Seat::kStandingIn) running_.Yield();
}

std::chrono::nanoseconds BorrowedTeam::members_time() const {
  std::chrono::nanoseconds time{};
  for (const auto& seat : seats_) time += seat->time;
  return time;
}

}  // namespace kiln
