// How an op's formula and defaults have changed between releases of Burn.

#pragma once

#include <compare>
#include <limits>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/tensor/spec.h"

namespace kiln {
namespace v1 {
class Op;
}

// 0.MINOR.x, or the 0.MINOR.0-pre.N that came before it.
struct BurnRelease {
  friend auto operator<=>(const BurnRelease&, const BurnRelease&) = default;

  int minor;
  int pre = std::numeric_limits<int>::max();
};

// An op that meant something else to an older Burn, where only its author can know which is meant.
struct ChangedDefault {
  // The first release with today's meaning.
  BurnRelease since;
  // What Burn did until then, and what to write out. It follows the word "Burn".
  std::string before;
};

// These see the op as the user wrote it, before `fill_defaults`.
struct BurnHistory {
  // Sets the attributes that choose the formula of `release`, unless they are set.
  void (*adopt_formula)(BurnRelease release, v1::Op& op) = nullptr;
  // Likewise from `stated`: an op of the same kind, or a stack that this op is a part of.
  void (*copy_formula)(const v1::Op& stated, v1::Op& op) = nullptr;
  // `weight` looks up the shape of the op's `weight`, which is empty if the record has none.
  std::optional<ChangedDefault> (*changed_default)(BurnRelease release, const v1::Op& op,
                                                   absl::FunctionRef<Shape()> weight) = nullptr;
};

}  // namespace kiln
