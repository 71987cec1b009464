#include "server/read_turns.h"

#include <utility>
#include <vector>

namespace kiln {

ReadTurns::ReadTurns(Options options)
    : options_(options),
      sweeper_(absl::FromChrono(options.patience / 2), [this] { Sweep(Clock::now()); }) {}

void ReadTurns::MoveFront(List& from, List& to) {
  from.front()->list_ = &to;
  to.splice(to.end(), from, from.begin());
}

std::shared_ptr<ReadTurns::Reader> ReadTurns::Next() {
  if (waiting_.empty() || reading_.size() >= options_.turns) return nullptr;
  MoveFront(waiting_, reading_);
  reading_.back()->started_ = Clock::now();
  return reading_.back();
}

void ReadTurns::Wait(std::shared_ptr<Reader> reader) {
  absl::ReleasableMutexLock lock(mutex_);
  reader->list_ = &waiting_;
  reader->place_ = waiting_.insert(waiting_.end(), reader);
  reader = Next();
  lock.Release();
  if (reader != nullptr) reader->OnTurn();
}

void ReadTurns::Done(Reader& reader) {
  absl::ReleasableMutexLock lock(mutex_);
  if (List* list = std::exchange(reader.list_, nullptr)) list->erase(reader.place_);
  const std::shared_ptr<Reader> next = Next();
  lock.Release();
  if (next != nullptr) next->OnTurn();
}

void ReadTurns::Sweep(Clock::time_point now) {
  std::vector<std::shared_ptr<Reader>> expired;
  std::vector<std::shared_ptr<Reader>> started;
  absl::ReleasableMutexLock lock(mutex_);
  while (!reading_.empty() && now - reading_.front()->started_ >= options_.patience) {
    MoveFront(reading_, slow_);
  }
  while (!slow_.empty() && now - slow_.front()->started_ >= options_.timeout) {
    slow_.front()->list_ = nullptr;
    expired.push_back(std::move(slow_.front()));
    slow_.pop_front();
  }
  while (std::shared_ptr<Reader> next = Next()) started.push_back(std::move(next));
  lock.Release();
  for (const auto& reader : expired) reader->OnTimeout();
  for (const auto& reader : started) reader->OnTurn();
}

}  // namespace kiln
