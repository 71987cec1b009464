#include "core/ops/parallel.h"

#include <algorithm>
#include <exception>
#include <vector>

namespace kiln {

namespace {

// In multiply-adds.
constexpr double kWorkPerStretch = 5e5;

}  // namespace

void ParallelFor(int threads, int64_t count,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> work) {
  const int parts = static_cast<int>(std::min<int64_t>(threads, count));
  if (parts <= 1) {
    if (count > 0) work(0, count);
    return;
  }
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
