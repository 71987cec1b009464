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

// Makes `op` compute the formula of the Burn that saved `record`, by setting the attributes that
// choose one. Those that are set stay as they are, so call it before `fill_defaults`.
void AdoptBurnFormula(const Record& record, v1::Op& op);

// Makes a norm that is bound to `path` compute the formula that `manifest` states for those
// weights, unless it states its own. Call it before AdoptBurnFormula().
void AdoptStatedFormula(const v1::Manifest& manifest, std::string_view path, v1::Op& op);

// Says what to write out, if `op` meant something else to the Burn that saved `record`, and only
// its author can know which is meant. `path` is that of its weights, if it has any.
std::optional<Warning> FindChangedDefault(const Record& record, const v1::Op& op,
                                          std::string_view path);

}  // namespace kiln
