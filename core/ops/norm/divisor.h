// Burn's norms once divided by sqrt(variance) + epsilon. `epsilon_outside_sqrt` chooses that.

#pragma once

#include "core/ops/burn_history.h"

namespace kiln::norm {

// The first releases with today's formula.
inline constexpr BurnRelease kLayerNormEpsilonInside = {14, 0};
inline constexpr BurnRelease kGroupNormEpsilonInside = {17, 0};

// These two leave the attribute as it is if it is set.
template <typename Norm>
void AdoptDivisor(bool old, Norm& norm) {
  if (old && !norm.has_epsilon_outside_sqrt()) norm.set_epsilon_outside_sqrt(true);
}

template <typename Stated, typename Norm>
void CopyDivisor(const Stated& stated, Norm& norm) {
  if (stated.has_epsilon_outside_sqrt() && !norm.has_epsilon_outside_sqrt()) {
    norm.set_epsilon_outside_sqrt(stated.epsilon_outside_sqrt());
  }
}

}  // namespace kiln::norm
