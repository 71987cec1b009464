#include "server/read_turns.h"

#include <utility>
#include <vector>

namespace kiln {

ReadTurns::ReadTurns(Options options)
    : options_(options),
      sweeper_(absl::FromChrono(options.idle_patience / 2), [this] { Sweep(Clock::now()); }) {}

void ReadTurns::Move(Reader& reader, List& to) {
  to.splice(to.end(), *std::exchange(reader.list_, &to), reader.place_);
}

std::shared_ptr<ReadTurns::Reader> ReadTurns::Next() {
  if (waiting_.empty() || reading_.size() >= options_.turns) return nullptr;
  Move(*waiting_.front(), reading_);
  reading_.back()->started_ = Clock::now();
  return reading_.back();
}

void ReadTurns::Wait(std::shared_ptr<Reader> reader) {
  const Clock::duration patience = reader->MayBeIdle() ? options_.idle_patience : options_.patience;
  absl::ReleasableMutexLock lock(mutex_);
  reader->patience_ = patience;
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
  while (std::shared_ptr<Reader> next = Next()) started.push_back(std::move(next));
  lock.Release();
  for (const auto& reader : expired) reader->OnTimeout();
  for (const auto& reader : started) reader->OnTurn();
}

}  // namespace kiln
