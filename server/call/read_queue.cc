#include "server/call/read_queue.h"

#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/errors/refusal.h"

namespace kiln {

void ReadQueue::Move(Reader& reader, List& to) {
  to.splice(to.end(), *std::exchange(reader.list_, &to), reader.position_);
}

void ReadQueue::StartReadsAndUnlock(bool all) {
  absl::InlinedVector<std::shared_ptr<Reader>, 1> started;
  if (!waiting_.empty()) {
    const size_t free = options_.free_bytes();
    size_t expected = 0;
    for (const auto& reader : counted_) expected += reader->expected_bytes_;
    while (!waiting_.empty()) {
      expected += waiting_.front()->expected_bytes_;
      if (!all && !counted_.empty() && expected > free) break;
      Reader& reader = *started.emplace_back(waiting_.front());
      Move(reader, all ? uncounted_ : counted_);
      reader.started_ = Clock::now();
    }
  }
  mutex_.unlock();
  for (const auto& reader : started) reader->BeginRead();
}

void ReadQueue::Wait(const std::shared_ptr<Reader>& reader, size_t expected_bytes) {
  mutex_.lock();
  List& list = expected_bytes == 0 ? uncounted_ : waiting_;
  reader->list_ = &list;
  reader->position_ = list.insert(list.end(), reader);
  reader->expected_bytes_ = expected_bytes;
  reader->started_ = Clock::now();
  if (expected_bytes > 0) return StartReadsAndUnlock();
  mutex_.unlock();
  reader->BeginRead();
}

void ReadQueue::Done(Reader& reader) {
  mutex_.lock();
  if (List* list = std::exchange(reader.list_, nullptr)) list->erase(reader.position_);
  StartReadsAndUnlock();
}

void ReadQueue::Sweep(Clock::time_point now) {
  std::vector<std::shared_ptr<Reader>> expired;
  mutex_.lock();
  const bool any_counted = !counted_.empty();
  while (!counted_.empty() && now - counted_.front()->started_ >= options_.patience) {
    Move(*counted_.front(), uncounted_);
  }
  std::erase_if(uncounted_, [&](const std::shared_ptr<Reader>& reader) {
    if (now - reader->started_ < options_.timeout) return false;
    reader->list_ = nullptr;
    expired.push_back(reader);
    return true;
  });
  // If every read has stalled, start all that wait. They may stall too, and a few at a time they
  // would take minutes.
  StartReadsAndUnlock(/*all=*/any_counted && counted_.empty());
  for (const auto& reader : expired) {
    reader->Abort(
        Refusal("read_timeout", absl::DeadlineExceededError(absl::StrCat(
                                    "the request did not arrive within --read-timeout, which is ",
                                    absl::FromChrono(options_.timeout)))));
  }
}

bool ReadQueue::AbortOldest(Clock::time_point begun_before, const absl::Status& why) {
  absl::ReleasableMutexLock lock(mutex_);
  if (uncounted_.empty() || uncounted_.front()->started_ >= begun_before) return false;
  const std::shared_ptr<Reader> oldest = std::move(uncounted_.front());
  uncounted_.pop_front();
  oldest->list_ = nullptr;
  lock.Release();
  oldest->Abort(why);
  return true;
}

void ReadQueue::Shed(Shortage shortage, const absl::Status& why, Clock::time_point now) {
  constexpr std::chrono::milliseconds kMoment(50);
  std::vector<std::shared_ptr<Reader>> shed;
  {
    absl::MutexLock lock(mutex_);
    const Reader* oldest = counted_.empty() ? nullptr : counted_.front().get();
    const auto goes_on = [&](const Reader& reader) {
      const bool small = reader.list_ == &waiting_ || reader.expected_bytes_ == 0;
      return &reader == oldest || (small && now - reader.started_ < kMoment);
    };
    for (List* list : {&waiting_, &counted_, &uncounted_}) {
      std::erase_if(*list, [&](const std::shared_ptr<Reader>& reader) {
        if (shortage == Shortage::kTight && goes_on(*reader)) return false;
        reader->list_ = nullptr;
        shed.push_back(reader);
        return true;
      });
    }
  }
  for (const auto& reader : shed) reader->Abort(why);
}

}  // namespace kiln
