#include "core/ops/conv/pieces.h"

#include <algorithm>
#include <vector>

#include "core/ops/parallel.h"

namespace kiln {
namespace {

// In multiply-adds: some tens of microseconds, which is worth waking a thread for.
constexpr double kWorkPerShare = 2e6;
constexpr double kWorkPerStretch = 5e5;

}  // namespace

std::optional<int64_t> PieceQueue::Next() {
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

int ThreadsFor(double work, const Context& context) {
  return static_cast<int>(std::clamp<double>(work / kWorkPerShare, 1, context.threads));
}

absl::Status SharePieces(int64_t pieces, double work, const Context& context,
                         absl::FunctionRef<void(PieceQueue&)> thread) {
  if (pieces == 0) return absl::OkStatus();
  const int threads = static_cast<int>(std::min<int64_t>(ThreadsFor(work, context), pieces));
  std::vector<PieceQueue::Range> ranges(threads);
  for (int i = 0; i < threads; ++i) {
    ranges[i].next = pieces * i / threads;
    ranges[i].end = pieces * (i + 1) / threads;
  }
  std::vector<absl::Status> statuses(threads);
  ParallelFor(threads, threads, [&](int64_t own, int64_t /*end*/) {
    PieceQueue queue(ranges, own, context);
    thread(queue);
    statuses[own] = queue.status();
  });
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
