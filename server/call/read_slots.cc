#include "server/call/read_slots.h"

#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace kiln {

ReadSlots::ReadSlots(Options options)
    : options_(options),
      sweeper_(absl::FromChrono(options.idle_patience / 2), [this] { Sweep(Clock::now()); }) {}

void ReadSlots::Move(Reader& reader, List& to) {
  to.splice(to.end(), *std::exchange(reader.list_, &to), reader.place_);
}

void ReadSlots::GiveSlotsAndUnlock() {
  double taken = 0;
  for (const auto& reader : reading_) taken += reader->share_;
  absl::InlinedVector<std::shared_ptr<Reader>, 1> started;
  while (!waiting_.empty() && (taken += waiting_.front()->share_) <= options_.slots) {
    Reader& reader = *started.emplace_back(waiting_.front());
    Move(reader, reading_);
    reader.started_ = Clock::now();
  }
  mutex_.unlock();
  for (const auto& reader : started) reader->OnSlot();
}

void ReadSlots::Wait(const std::shared_ptr<Reader>& reader) {
  const Clock::duration patience = reader->MayBeIdle() ? options_.idle_patience : options_.patience;
  const double share = reader->Share();
  mutex_.lock();
  reader->patience_ = patience;
  reader->share_ = share;
  reader->list_ = &waiting_;
  reader->place_ = waiting_.insert(waiting_.end(), reader);
  GiveSlotsAndUnlock();
}

void ReadSlots::Done(Reader& reader) {
  mutex_.lock();
  if (List* list = std::exchange(reader.list_, nullptr)) list->erase(reader.place_);
  GiveSlotsAndUnlock();
}

void ReadSlots::Sweep(Clock::time_point now) {
  std::vector<std::shared_ptr<Reader>> expired;
  mutex_.lock();
  for (auto next = reading_.begin(); next != reading_.end();) {
    Reader& reader = **next++;
    if (now - reader.started_ >= reader.patience_) Move(reader, slow_);
  }
  std::erase_if(slow_, [&](const std::shared_ptr<Reader>& reader) {
    if (now - reader->started_ < options_.timeout) return false;
    reader->list_ = nullptr;
    expired.push_back(reader);
    return true;
  });
  GiveSlotsAndUnlock();
  for (const auto& reader : expired) reader->OnTimeout();
}

}  // namespace kiln
