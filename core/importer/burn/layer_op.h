// The op that runs a layer, with what its record cannot say filled in. Thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/importer/burn/layers.h"
#include "core/importer/json_config.h"

namespace kiln {

// What is known of the record as a whole.
struct Origin {
  // As BurnMinorVersion() gives it.
  int minor = 0;
  // Whether tensors are found by position, so that an op must say which optional weights it lacks.
  bool positional = false;
  // Whether the manifest says `layout: PYTORCH`.
  bool pytorch = false;
  // What the user saved beside the record. Often empty.
  Config config;
};

// The settings that depend on the layer's position in the chain.
struct Setting {
  bool channels_last = false;
  // Whether a convolution pads so as to keep the size.
  bool padded = false;
};

struct LayerOp {
  std::string text;
  // What was assumed for it. May be empty.
  std::string assumed;
  // How the record's Burn differs from today's.
  std::vector<std::string> remarks;
};

LayerOp OpFor(const Layer& layer, const Origin& origin, const Setting& setting = {});

}  // namespace kiln
