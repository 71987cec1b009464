// A graph expands transformer_encoder into other ops, so its definition has only the names of its
// inputs.

#pragma once

#include <string_view>

namespace kiln {

// What Execute answers.
inline constexpr std::string_view kOnlyInManifests =
    "it runs only as a node of a manifest; write one for the model, and call Infer";

}  // namespace kiln
