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

// Burn 0.MINOR.x, or, if `pre` is set, its pre-release 0.MINOR.0-pre.N.
struct BurnRelease {
  friend auto operator<=>(const BurnRelease&, const BurnRelease&) = default;

  int minor;
  int pre = std::numeric_limits<int>::max();
};

// A default that was different in an older Burn. Only the model's author can know whether the old
// or the new meaning is intended.
struct ChangedDefault {
  // The first release with today's meaning.
  BurnRelease since;
  // What Burn did before `since`, and which attribute the user should set. In the message, this
  // text follows the word "Burn".
  std::string before;
};

// These functions receive the op before `fill_defaults` has run, so unset attributes are still
// unset.
struct BurnHistory {
  // Sets the attributes that select the formula of `release`, unless they are already set.
  void (*adopt_formula)(BurnRelease release, v1::Op& op) = nullptr;
  // Copies those attributes from `stated`, unless they are already set. `stated` is an op of the
  // same kind, or a stack (see composite.h) that contains this op.
  void (*copy_formula)(const v1::Op& stated, v1::Op& op) = nullptr;
  // Returns the changed default that affects `op` in a record from `release`, if there is one.
  // `weight()` returns the shape of the op's `weight` tensor, or an empty shape if the record has
  // none.
  std::optional<ChangedDefault> (*changed_default)(BurnRelease release, const v1::Op& op,
                                                   absl::FunctionRef<Shape()> weight) = nullptr;
};

}  // namespace kiln
