// The order in which a record's layers probably run. Thread-safe.

#pragma once

#include <vector>

#include "core/importer/burn/layers.h"

namespace kiln {

// Embeddings come first, and a norm follows the layer that it belongs to. The rest keep their
// order, unless `alphabetical` says that the record is merely sorted by name. Then convolutions
// come first, and the numbers in names ascend.
std::vector<Layer> OrderLayers(std::vector<Layer> layers, bool alphabetical);

}  // namespace kiln
