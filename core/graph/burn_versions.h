// Applies each op's BurnHistory to the version of Burn that saved a record. A record that names no
// version has today's formulas and defaults.

#pragma once

#include <optional>
#include <string_view>

#include "core/ops/op.h"
#include "core/record/record.h"

namespace kiln {

namespace v1 {
class Manifest;
}

// Sets the attributes that make `op` compute the formula of the Burn version that saved `record`.
// Attributes that are already set are kept, so call this before `fill_defaults`.
void AdoptBurnFormula(const Record& record, v1::Op& op);

// Makes a norm that is bound to `path` use the formula that `manifest` states for the same weights,
// unless `op` states a formula itself. Call this before AdoptBurnFormula().
void AdoptStatedFormula(const v1::Manifest& manifest, std::string_view path, v1::Op& op);

// Returns a warning that says which attribute to set, if `op` had a different meaning in the Burn
// version that saved `record` and only the model's author can know which is intended. `path` is the
// path of the op's weights, if it has any.
std::optional<Warning> FindChangedDefault(const Record& record, const v1::Op& op,
                                          std::string_view path);

}  // namespace kiln
