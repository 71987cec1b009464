// ViT's attention, which DINOv2 shares. Thread-safe.

#pragma once

#include "core/importer/hugging_face/layers.h"
#include "core/importer/json_config.h"

namespace kiln {

// Its weights have either the `published` names, which transformers 5 still saves by default, or
// those that it uses in memory. Ignores the config's sizes and settings of training.
LayerStack::Attention DescribeVitAttention(const Config& config, bool published);

}  // namespace kiln
