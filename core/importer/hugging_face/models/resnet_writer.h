// The blocks of a ResNet, whose parts transformers and timm name differently. Not thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/importer/hugging_face/image/image_model.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// A convolution and the batch norm after it.
struct ConvUnit {
  std::string conv;
  std::string norm;
  int stride = 1;
};

struct ResidualBlock {
  std::string name;
  std::vector<ConvUnit> units;
  // None, if the block's input is added as it is.
  std::vector<ConvUnit> shortcut;
  // Whether the shortcut halves the image with a pool, as in ResNet-D, instead of its stride.
  bool pooled = false;
};

class ResNetWriter {
 public:
  ResNetWriter(const Checkpoint& checkpoint, ManifestWriter& writer, OpChain activation)
      : record_(checkpoint.record), writer_(writer), activation_(std::move(activation)) {}

  // Writes the input too.
  PixelInput WriteStem(const std::vector<ConvUnit>& units);
  void WriteBlock(const ResidualBlock& block);
  // Gives [batch, channels, 1, 1].
  void WriteAverage();

  // `head` is a few words for that.
  std::string Summary(std::string_view head) const;

 private:
  // A shape of ones if the record lacks the weight. The caller reports that.
  Shape WeightShape(const ConvUnit& unit) const;
  void WriteUnit(const ConvUnit& unit, const std::string& x = "");

  const Record& record_;
  ManifestWriter& writer_;
  const OpChain activation_;
  int64_t channels_ = 0;  // Of the latest value.
  int blocks_ = 0;
};

}  // namespace kiln
