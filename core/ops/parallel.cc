#include "core/ops/parallel.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <vector>

#include "core/ops/team.h"

namespace kiln {

namespace {

// In multiply-adds.
constexpr double kWorkPerStretch = 5e5;

// ParallelFor() gives out no less than this many units at a time, nor than this part of a thread's
// share, since each call of `work` has something to set up.
constexpr int64_t kFewestUnits = 32;
constexpr int64_t kMostCallsPerShare = 32;

// A team's member takes about this much work at a time, so that it can soon leave.
constexpr std::chrono::duration<double> kMemberTurn = std::chrono::microseconds(500);

std::vector<PieceQueue::Range> EqualRanges(int64_t count, int parts) {
  std::vector<PieceQueue::Range> ranges(parts);
  for (int i = 0; i < parts; ++i) {
    ranges[i].next = count * i / parts;
    ranges[i].end = count * (i + 1) / parts;
  }
  return ranges;
}

// As with a PieceQueue, each thread begins with a range of its own. It takes half of what is left
// of a range at a time, so that the threads finish together whenever they joined.
void ShareRanges(Team& team, int threads, int64_t count,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> work) {
  using Clock = std::chrono::steady_clock;
  std::vector<PieceQueue::Range> ranges = EqualRanges(count, threads);
  const int64_t fewest = std::max(kFewestUnits, count / threads / kMostCallsPerShare);
  team.Share(threads, [&](int own) {
    int64_t most = own == 0 ? count : fewest;
    for (int i = 0; i < threads; ++i) {
      PieceQueue::Range& range = ranges[(own + i) % threads];
      for (int64_t begin = range.next; begin < range.end; begin = range.next) {
        if (own != 0 && team.ShouldLeave()) return;
        const int64_t size = std::max(fewest, std::min(most, (range.end - begin) / 2));
        const int64_t end = range.end - begin < size + fewest ? range.end : begin + size;
        if (!range.next.compare_exchange_strong(begin, end)) continue;
        const Clock::time_point start = Clock::now();
        work(begin, end);
        if (own == 0) continue;
        const double turns = (Clock::now() - start + Clock::duration(1)) / kMemberTurn;
        most = static_cast<int64_t>(std::min<double>((end - begin) / turns, count));
      }
    }
  });
}

}  // namespace

void ParallelFor(int threads, int64_t count,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> work) {
  const int parts = static_cast<int>(std::min<int64_t>(threads, count));
  if (parts <= 1) {
    if (count > 0) work(0, count);
    return;
  }
  if (Team* team = Team::Current()) return ShareRanges(*team, parts, count, work);
  std::exception_ptr failure;
#pragma omp parallel for num_threads(parts) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    try {
      work(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

std::optional<int64_t> PieceQueue::Next() {
  if (Team* team = Team::Current(); own_ != 0 && team != nullptr && team->ShouldLeave()) {
    return std::nullopt;
  }
  for (; emptied_ < ranges_.size() && status_.ok(); ++emptied_) {
    Range& range = ranges_[(own_ + emptied_) % ranges_.size()];
    const int64_t piece = range.next.fetch_add(1, std::memory_order_relaxed);
    if (piece >= range.end) continue;
    if (Proceed()) return piece;
  }
  return std::nullopt;
}

bool PieceQueue::Proceed() {
  status_.Update(context_.proceed());
  return status_.ok();
}

absl::Status SharePieces(int64_t pieces, double work, const Context& context,
                         absl::FunctionRef<void(PieceQueue&)> thread) {
  if (pieces == 0) return absl::OkStatus();
  const int threads = static_cast<int>(
      std::min<int64_t>(ThreadsFor(work, context.threads, kMultiplyAddsPerQueue), pieces));
  std::vector<PieceQueue::Range> ranges = EqualRanges(pieces, threads);
  std::vector<absl::Status> statuses(threads);
  const auto take_pieces = [&](int own) {
    PieceQueue queue(ranges, own, context);
    thread(queue);
    statuses[own].Update(queue.status());
  };
  if (Team* team = Team::Current(); team != nullptr && threads > 1) {
    team->Share(threads, take_pieces);
  } else {
    ParallelFor(threads, threads, [&](int64_t own, int64_t /*end*/) { take_pieces(own); });
  }
  absl::Status status;
  for (const absl::Status& one : statuses) status.Update(one);
  return status;
}

absl::Status ShareStretches(int64_t samples, int64_t items, double work_per_item,
                            const Context& context,
                            absl::FunctionRef<void(int64_t sample, Interval items)> compute) {
  if (items == 0) return absl::OkStatus();
  const auto size =
      static_cast<int64_t>(std::clamp<double>(kWorkPerStretch / work_per_item, 1, items));
  const int64_t stretches = DivideUp(items, size);
  return SharePieces(samples * stretches, work_per_item * samples * items, context,
                     [&](PieceQueue& queue) {
                       while (const std::optional<int64_t> piece = queue.Next()) {
                         compute(*piece / stretches, Piece(*piece % stretches, size, items));
                       }
                     });
}

}  // namespace kiln
