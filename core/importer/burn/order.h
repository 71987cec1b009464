// The order in which a record's layers probably run. Thread-safe.

#pragma once

#include <vector>

#include "core/importer/burn/layers.h"

namespace kiln {

// Embeddings come first, and a norm follows the layer that it belongs to. The rest keep their
// order, unless `alphabetical` says that it means nothing: then convolutions lead, and numbers in
// names count up.
std::vector<Layer> OrderLayers(std::vector<Layer> layers, bool alphabetical);

}  // namespace kiln
