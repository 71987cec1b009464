#include "core/importer/hugging_face/models/resnet_writer.h"

#include "absl/strings/str_cat.h"

namespace kiln {

PixelInput ResNetWriter::WriteStem(const std::vector<ConvUnit>& units) {
  channels_ = WeightShape(units.front())[1];
  const PixelInput input = {.channels = channels_};
  WritePixelInput(input, writer_);
  writer_.Section("Stem");
  for (const ConvUnit& unit : units) {
    WriteUnit(unit);
    writer_.Chain(activation_);
  }
  writer_.Add({"stem", "", "max_pool2d { kernel_size: 3 strides: 2 padding: 1 }"});
  return input;
}

void ResNetWriter::WriteBlock(const ResidualBlock& block) {
  const std::string x = writer_.Latest("image");
  const int64_t channels = channels_;
  std::string residual = x;
  writer_.Section(block.name);
  for (ConvUnit unit : block.shortcut) {
    if (block.pooled && unit.stride > 1) {
      writer_.Add({.op = "avg_pool2d { kernel_size: 2 ceil_mode: true count_include_pad: false }"});
      unit.stride = 1;
    }
    WriteUnit(unit);
    residual = writer_.Latest(block.name + ".shortcut");
  }
  channels_ = channels;
  for (const ConvUnit& unit : block.units) {
    const bool first = &unit == &block.units.front();
    if (!first) writer_.Add({.op = "relu {}"});
    WriteUnit(unit, first ? x : "");
  }
  writer_.Add({"", "", "add {}", {{"other", residual}}});
  writer_.Chain(activation_);
  writer_.Latest(block.name);
  ++blocks_;
}

void ResNetWriter::WriteAverage() {
  writer_.Section("Head");
  writer_.Add({.op = "adaptive_avg_pool2d { output_size: 1 }"});
}

std::string ResNetWriter::Summary(std::string_view head) const {
  return absl::StrCat("ResNet with ", blocks_, " blocks and ", head);
}

Shape ResNetWriter::WeightShape(const ConvUnit& unit) const {
  const RecordTensor* weight = record_.Find(unit.conv + ".weight");
  const bool usable =
      weight != nullptr && weight->tensor.spec().rank() == 4 && weight->tensor.elements() > 0;
  return usable ? weight->tensor.shape() : Shape{1, 1, 1, 1};
}

void ResNetWriter::WriteUnit(const ConvUnit& unit, const std::string& x) {
  const Shape shape = WeightShape(unit);
  const auto above = [](std::string_view name, int64_t value, int64_t usual) {
    return value > usual ? absl::StrCat(name, ": ", value) : "";
  };
  ManifestWriter::Node node = {
      .weights = unit.conv,
      .op = OpText("conv2d", {above("stride", unit.stride, 1), above("padding", shape[2] / 2, 0),
                              above("groups", channels_ / shape[1], 1), "bias: false"})};
  if (!x.empty()) node.inputs.emplace_back("x", x);
  writer_.Add(std::move(node));
  writer_.Add({"", unit.norm, "batch_norm {}"});
  channels_ = shape[0];
}

}  // namespace kiln
