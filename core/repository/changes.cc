#include "core/repository/changes.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace kiln {
namespace {

// How long a load that does not fit waits for the memory of others' warm-ups, which may be
// endless.
constexpr absl::Duration kMemoryPatience = absl::Seconds(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Changes::Change>> Changes::Begin(const ModelName& name,
                                                                Wanted wanted) {
  auto change = absl::WrapUnique(new Change(*this, name, std::move(wanted)));
  const absl::Status status = [&] {
    absl::MutexLock lock(mutex_);
    changes_.push_back(change.get());
    return change->Await([&] {
      mutex_.AssertHeld();
      return *std::ranges::find(changes_, name, &Change::name_) == change.get();
    });
  }();
  ABSL_RETURN_IF_ERROR(status);
  return change;
}

bool Changes::Stop(const ModelName& name, const absl::Status& why) {
  absl::MutexLock lock(mutex_);
  bool any = false;
  for (Change* change : changes_) {
    if (change->name_ != name || !change->stoppable_) continue;
    change->stopped_.Update(why);
    any = true;
  }
  return any;
}

void Changes::StopAll(const absl::Status& why) {
  absl::MutexLock lock(mutex_);
  stopped_ = why;
}

bool Changes::IsChanging(const ModelName& name) const {
  absl::MutexLock lock(mutex_);
  return std::ranges::count(changes_, name, &Change::name_) > 0;
}

size_t Changes::HeldBytes() const {
  absl::ReleasableMutexLock lock(mutex_);
  const size_t unpublished = Sum(&Change::unpublished_);
  lock.Release();
  repository_.SettledBytes(unpublished);
  // Together, since Adopt() moves bytes from one to the other.
  absl::MutexLock again(mutex_);
  return repository_.model_bytes().held + Sum(&Change::held_);
}

size_t Changes::Sum(size_t Change::* count) const {
  size_t sum = 0;
  for (const Change* change : changes_) sum += change->*count;
  return sum;
}

void Changes::Announce() {
  repository_.SetLoadingBytes(Sum(&Change::held_));
  updated_.SignalAll();
}

Changes::Change::Change(Changes& changes, ModelName name, Wanted wanted)
    : changes_(changes),
      name_(std::move(name)),
      stoppable_(wanted != nullptr),
      wanted_(std::move(wanted)) {}

Changes::Change::~Change() {
  absl::MutexLock lock(changes_.mutex_);
  changes_.changes_.remove(this);
  changes_.Announce();
}

absl::Status Changes::Change::CheckStopped() const {
  changes_.mutex_.AssertHeld();
  if (!stoppable_) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(stopped_);
  ABSL_RETURN_IF_ERROR(changes_.stopped_);
  return wanted_();
}

absl::Status Changes::Change::Proceed() const {
  absl::MutexLock lock(changes_.mutex_);
  return CheckStopped();
}

void Changes::Change::Stop(const absl::Status& why) {
  absl::MutexLock lock(changes_.mutex_);
  stopped_.Update(why);
}

void Changes::Change::OutliveCaller() {
  absl::MutexLock lock(changes_.mutex_);
  wanted_ = absl::OkStatus;
}

absl::Status Changes::Change::Await(absl::FunctionRef<bool()> ready) {
  while (true) {
    ABSL_RETURN_IF_ERROR(CheckStopped());
    if (ready()) return absl::OkStatus();
    // Nothing announces that a caller has left.
    changes_.updated_.WaitWithTimeout(&changes_.mutex_, absl::Milliseconds(50));
  }
}

void Changes::Change::Hold(size_t bytes) {
  absl::MutexLock lock(changes_.mutex_);
  held_ = bytes;
  reading_ = false;
  changes_.Announce();
}

absl::Status Changes::Change::Load(
    size_t estimate, absl::FunctionRef<absl::Status(size_t granted, size_t taken)> load) {
  const size_t all = changes_.model_bytes_;
  while (true) {
    changes_.HeldBytes();  // Waits for the versions that no longer serve to go.
    changes_.mutex_.lock();
    const size_t others = changes_.Sum(&Change::held_) - held_;
    const size_t taken = changes_.repository_.model_bytes().held + others;
    const size_t left = all - std::min(taken, all);
    const size_t granted = held_ = std::min(estimate, left);
    reading_ = true;
    changes_.Announce();
    changes_.mutex_.unlock();

    absl::Status status = load(granted, taken);
    if (status.ok()) return status;
    Hold(0);
    if (!absl::IsResourceExhausted(status)) return status;
    estimate = all;
    if (granted < left) continue;

    const absl::Time give_up = absl::Now() + kMemoryPatience;
    absl::MutexLock lock(changes_.mutex_);
    const auto freed = [&] {
      changes_.mutex_.AssertHeld();
      return changes_.Sum(&Change::held_) < others;
    };
    ABSL_RETURN_IF_ERROR(Await([&] {
      changes_.mutex_.AssertHeld();
      return others == 0 || freed() ||
             (absl::Now() > give_up && std::ranges::none_of(changes_.changes_, &Change::reading_));
    }));
    if (!freed()) return status;
  }
}

ModelHandle Changes::Change::Adopt(std::unique_ptr<ModelVersion> model) {
  absl::MutexLock lock(changes_.mutex_);
  ModelHandle handle = changes_.repository_.Adopt(std::move(model));
  ++unpublished_;
  held_ = 0;
  changes_.Announce();
  return handle;
}

void Changes::Change::Publish(Repository::Versions versions) {
  changes_.repository_.Publish(name_, std::move(versions));
  absl::MutexLock lock(changes_.mutex_);
  unpublished_ = 0;
}

}  // namespace kiln
