#include "core/plan/profile.h"

#include <bit>
#include <utility>

#include "absl/strings/str_join.h"

namespace kiln {

Profile::Run::Run(Profile* profile) : profile_(profile) {
  if (profile == nullptr) return;
  if (std::popcount(profile->runs_.load()) <= 1) trace_ = std::make_unique<ImplementationLog>();
  latest_ = Clock::now();
}

void Profile::Run::EndStep() {
  if (profile_ == nullptr) return;
  if (trace_) implementations_.push_back(absl::StrJoin(trace_->Take(), " + "));
  const Clock::time_point now = Clock::now();
  times_.push_back(now - std::exchange(latest_, now));
}

void Profile::Run::Succeed() {
  if (profile_ == nullptr) return;
  absl::MutexLock lock(profile_->mutex_);
  const bool first = profile_->runs_++ == 0;
  for (size_t i = 0; i < times_.size(); ++i) {
    Step& step = profile_->steps_[i];
    step.time = first ? times_[i] : step.time + times_[i];
    if (trace_) step.implementation = std::move(implementations_[i]);
  }
}

Profile::Totals Profile::totals() const {
  absl::MutexLock lock(mutex_);
  return {steps_, runs_};
}

}  // namespace kiln
