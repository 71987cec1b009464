// Which way round the weights of a record's linear layers probably lie. Thread-safe.

#pragma once

#include <vector>

#include "core/importer/burn/layer_op.h"
#include "core/importer/burn/layers.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// A weight is [in, out] in Burn, but [out, in] in PyTorch and under Burn's LinearLayout::Col, and
// no file says which. A bias shows it, unless the layer is square. This decides for the other
// layers, marks them as guesses where there is reason to doubt, and sets the manifest's `layout`.
void ChooseLayouts(const Record& record, std::vector<Layer>& layers, Origin& origin,
                   ManifestWriter& writer);

}  // namespace kiln
