// ResNet, as transformers and timm each name its parts.

#include <algorithm>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/draft/hugging_face/registry.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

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
  ResNetWriter(const Checkpoint& checkpoint, ManifestWriter& writer, std::string activation)
      : record_(checkpoint.record), writer_(writer), activation_(std::move(activation)) {}

  void WriteStem(const std::vector<ConvUnit>& units) {
    channels_ = WeightShape(units.front())[1];
    writer_.Input("pixel_values", DType::kFp32, {{-1, "batch"}, {channels_}, {-1}, {-1}});
    writer_.Section("Stem");
    for (const ConvUnit& unit : units) {
      WriteUnit(unit);
      writer_.Add({.op = activation_});
    }
    writer_.Add({"stem", "", "max_pool2d { kernel_size: 3 strides: 2 padding: 1 }"});
  }

  void WriteBlock(const ResidualBlock& block) {
    const std::string x = writer_.Latest("image");
    const int64_t channels = channels_;
    std::string residual = x;
    writer_.Section(block.name);
    for (ConvUnit unit : block.shortcut) {
      if (block.pooled && unit.stride > 1) {
        writer_.Add(
            {.op = "avg_pool2d { kernel_size: 2 ceil_mode: true count_include_pad: false }"});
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
    writer_.Add({block.name, "", activation_});
    ++blocks_;
  }

  void WriteAverage() {
    writer_.Section("Head");
    writer_.Add({.op = "adaptive_avg_pool2d { output_size: 1 }"});
  }

  std::string Summary(bool classifies) const {
    return absl::StrCat("ResNet with ", blocks_, " blocks and ",
                        classifies ? "a classifier" : "no head");
  }

 private:
  // Ones, if the record lacks it, which the caller reports.
  Shape WeightShape(const ConvUnit& unit) const {
    const RecordTensor* weight = record_.Find(unit.conv + ".weight");
    const bool usable =
        weight != nullptr && weight->tensor.spec().rank() == 4 && weight->tensor.elements() > 0;
    return usable ? weight->tensor.shape() : Shape{1, 1, 1, 1};
  }

  void WriteUnit(const ConvUnit& unit, const std::string& x = "") {
    const Shape shape = WeightShape(unit);
    const auto above = [](std::string_view name, int64_t value, int64_t usual) {
      return value > usual ? absl::StrCat(name, ": ", value) : "";
    };
    ManifestWriter::Node node = {
        .weights = unit.conv,
        .op = OpText("conv2d", {above("stride", unit.stride, 1), above("padding", shape[2] / 2, 0),
                                above("groups", channels_ / shape[1], 1)})};
    if (!x.empty()) node.inputs.emplace_back("x", x);
    writer_.Add(std::move(node));
    writer_.Add({"", unit.norm, "batch_norm {}"});
    channels_ = shape[0];
  }

  const Record& record_;
  ManifestWriter& writer_;
  const std::string activation_;
  int64_t channels_ = 0;  // Of the latest value.
  int blocks_ = 0;
};

// From timm's pretrained_cfg or transformers' preprocessor_config.json, which may lack any of it.
void DescribePixels(const std::vector<double>& mean, const std::vector<double>& deviation,
                    ManifestWriter& writer) {
  if (mean.empty() || deviation.empty()) return;
  writer.Comment(absl::StrCat("[batch, channel, height, width]: pixels from 0 to 1, less [",
                              absl::StrJoin(mean, ", "), "], divided by [",
                              absl::StrJoin(deviation, ", "), "]."));
}

ConvUnit TransformersUnit(const std::string& path, int stride) {
  return {path + ".convolution", path + ".normalization", stride};
}

// `strided` is the index of the unit that takes the stride.
ResidualBlock TransformersBlock(const Checkpoint& checkpoint, const std::string& path, int units,
                                int strided, int stride) {
  ResidualBlock block;
  for (int unit = 0; unit < units; ++unit) {
    block.units.push_back(
        TransformersUnit(absl::StrCat(path, ".layer.", unit), unit == strided ? stride : 1));
  }
  if (checkpoint.Holds(path + ".shortcut")) {
    block.shortcut.push_back(TransformersUnit(path + ".shortcut", stride));
  }
  return block;
}

ResidualBlock TimmBlock(const Checkpoint& checkpoint, const std::string& path, int stride) {
  const int units = checkpoint.Holds(path + ".conv3") ? 3 : 2;
  ResidualBlock block = {.name = path, .pooled = checkpoint.Holds(path + ".downsample.2")};
  for (int unit = 1; unit <= units; ++unit) {
    block.units.push_back({absl::StrCat(path, ".conv", unit), absl::StrCat(path, ".bn", unit),
                           unit == units - 1 ? stride : 1});
  }
  if (const std::string down = path + ".downsample"; checkpoint.Holds(down)) {
    block.shortcut.push_back(block.pooled ? ConvUnit{down + ".1", down + ".2", stride}
                                          : ConvUnit{down + ".0", down + ".1", stride});
  }
  return block;
}

// Those that only change sizes, or training, show in the weights or do not matter.
absl::Status CheckTimmArguments(const Config& config) {
  constexpr std::string_view kHarmless[] = {
      "base_width", "cardinality", "channels",    "drop_block_rate", "drop_path_rate", "drop_rate",
      "in_chans",   "layers",      "num_classes", "stem_width",      "zero_init_last"};
  for (const std::string& key : config.At("model_args").Keys()) {
    if (std::ranges::count(kHarmless, key) == 0) {
      return config.Refuse("the model_args " + Quoted(key));
    }
  }
  const std::string pool = config.Text("global_pool", "avg");
  return pool == "avg" ? absl::OkStatus() : config.Refuse("the global_pool " + Quoted(pool));
}

}  // namespace

absl::StatusOr<std::string> WriteResNet(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  const std::string name = checkpoint.ClassName();
  const bool classifies = name == "ResNetForImageClassification";
  if (!classifies && !name.empty() && name != "ResNetModel") {
    return config.Refuse("the head of " + Quoted(name));
  }
  const std::string type = config.Text("layer_type", "bottleneck");
  if (type != "basic" && type != "bottleneck") {
    return config.Refuse("the layer_type " + Quoted(type));
  }
  const int units = type == "basic" ? 2 : 3;
  const int strided = units == 3 && !config.Flag("downsample_in_bottleneck") ? 1 : 0;
  ABSL_ASSIGN_OR_RETURN(const std::string activation, ActivationOp(config, "hidden_act", "relu"));
  const std::string prefix = checkpoint.Holds("resnet") ? "resnet" : "";

  const Config pixels =
      Config::Read(checkpoint.folder / "preprocessor_config.json").value_or(Config());
  DescribePixels(pixels.Numbers("image_mean"), pixels.Numbers("image_std"), writer);
  ResNetWriter resnet(checkpoint, writer, activation);
  resnet.WriteStem({TransformersUnit(JoinPath(prefix, "embedder.embedder"), 2)});
  const std::vector<double> depths =
      config.Has("depths") ? config.Numbers("depths") : std::vector<double>{3, 4, 6, 3};
  for (size_t stage = 0; stage < depths.size(); ++stage) {
    const bool halves = stage > 0 || config.Flag("downsample_in_first_stage");
    for (int index = 0; index < depths[stage]; ++index) {
      const std::string path =
          JoinPath(prefix, absl::StrCat("encoder.stages.", stage, ".layers.", index));
      ResidualBlock block =
          TransformersBlock(checkpoint, path, units, strided, halves && index == 0 ? 2 : 1);
      block.name = absl::StrCat("stage", stage, ".", index);
      resnet.WriteBlock(block);
      if (!checkpoint.Holds(path)) return "";  // The caller reports it.
    }
  }
  if (!classifies) writer.Output("last_hidden_state");
  resnet.WriteAverage();
  if (classifies) {
    writer.Add({.op = "flatten {}"});
    writer.Add({"", "classifier.1", "linear {}"});
    WriteLogits(config, writer);
  } else {
    writer.Output("pooler_output");
  }
  return resnet.Summary(classifies);
}

bool IsTimmResNet(std::string_view name) {
  const auto consume_number = [&] {
    const auto digits = std::ranges::find_if_not(name, absl::ascii_isdigit) - name.begin();
    name.remove_prefix(digits);
    return digits > 0;
  };
  absl::ConsumePrefix(&name, "wide_");
  if (!absl::ConsumePrefix(&name, "resnet") && !absl::ConsumePrefix(&name, "resnext")) return false;
  if (!consume_number()) return false;
  // These letters choose a stem and a shortcut, which the weights show.
  if (name.find_first_of("cdst") == 0) name.remove_prefix(1);
  if (name.empty() || name == "_2") return true;
  return absl::ConsumePrefix(&name, "_") && consume_number() && absl::ConsumePrefix(&name, "x") &&
         consume_number() && name == "d";
}

absl::StatusOr<std::string> WriteTimmResNet(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(CheckTimmArguments(config));
  const Config pixels = config.At("pretrained_cfg");
  DescribePixels(pixels.Numbers("mean"), pixels.Numbers("std"), writer);
  ResNetWriter resnet(checkpoint, writer, "relu {}");
  if (checkpoint.Holds("conv1.0")) {
    resnet.WriteStem({{"conv1.0", "conv1.1", 2}, {"conv1.3", "conv1.4"}, {"conv1.6", "bn1"}});
  } else {
    resnet.WriteStem({{"conv1", "bn1", 2}});
  }
  for (int stage = 1; stage <= 4; ++stage) {
    for (int index = 0;; ++index) {
      const std::string path = absl::StrCat("layer", stage, ".", index);
      if (index > 0 && !checkpoint.Holds(path)) break;
      resnet.WriteBlock(TimmBlock(checkpoint, path, stage > 1 && index == 0 ? 2 : 1));
    }
  }
  resnet.WriteAverage();
  writer.Add({.op = "flatten {}"});
  const bool classifies = config.Count("num_classes", 1) > 0;
  if (classifies) writer.Add({"", "fc", "linear {}"});
  writer.Output(classifies ? "logits" : "features");
  return resnet.Summary(classifies);
}

}  // namespace kiln
