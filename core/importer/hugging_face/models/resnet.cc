// ResNet, as transformers and timm each name its parts.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/hugging_face/transformers.h"
#include "core/os/files.h"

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
  ResNetWriter(const Checkpoint& checkpoint, ManifestWriter& writer, OpChain activation)
      : record_(checkpoint.record), writer_(writer), activation_(std::move(activation)) {}

  void WriteStem(const std::vector<ConvUnit>& units) {
    channels_ = WeightShape(units.front())[1];
    writer_.Input("pixel_values", DType::kFp32, {{-1, "batch"}, {channels_}, {-1}, {-1}});
    writer_.Section("Stem");
    for (const ConvUnit& unit : units) {
      WriteUnit(unit);
      writer_.Chain(activation_);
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
    writer_.Chain(activation_);
    writer_.Latest(block.name);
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
  // A shape of ones if the record lacks the weight. The caller reports that.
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
                                above("groups", channels_ / shape[1], 1), "bias: false"})};
    if (!x.empty()) node.inputs.emplace_back("x", x);
    writer_.Add(std::move(node));
    writer_.Add({"", unit.norm, "batch_norm {}"});
    channels_ = shape[0];
  }

  const Record& record_;
  ManifestWriter& writer_;
  const OpChain activation_;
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
ResidualBlock TransformersBlock(const std::string& path, int units, int strided, int stride,
                                bool widens) {
  ResidualBlock block;
  for (int unit = 0; unit < units; ++unit) {
    block.units.push_back(
        TransformersUnit(absl::StrCat(path, ".layer.", unit), unit == strided ? stride : 1));
  }
  if (widens || stride > 1) block.shortcut.push_back(TransformersUnit(path + ".shortcut", stride));
  return block;
}

absl::Status WriteTransformersStages(const Checkpoint& checkpoint, std::string_view prefix,
                                     ResNetWriter& resnet) {
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("layer_type", {"basic", "bottleneck"}));
  const int units = config.Text("layer_type", "bottleneck") == "basic" ? 2 : 3;
  const int strided = !config.Flag("downsample_in_bottleneck") && units == 3 ? 1 : 0;
  const bool halves_first = config.Flag("downsample_in_first_stage");
  std::vector<double> depths = config.Numbers("depths");
  std::vector<double> widths = config.Numbers("hidden_sizes");
  if (depths.empty()) depths = {3, 4, 6, 3};
  if (widths.empty()) widths = {256, 512, 1024, 2048};
  double width = config.Count("embedding_size", 64);
  // transformers stops at the end of the shorter list, and gives every stage a first block.
  for (size_t stage = 0; stage < std::min(depths.size(), widths.size()); ++stage) {
    for (int index = 0; index < std::max(depths[stage], 1.0); ++index) {
      const std::string path =
          JoinPath(prefix, absl::StrCat("encoder.stages.", stage, ".layers.", index));
      const int stride = index == 0 && (stage > 0 || halves_first) ? 2 : 1;
      const bool widens = std::exchange(width, widths[stage]) != widths[stage];
      ResidualBlock block = TransformersBlock(path, units, strided, stride, widens);
      block.name = absl::StrCat("stage", stage, ".", index);
      resnet.WriteBlock(block);
      if (!checkpoint.Holds(path)) return absl::OkStatus();  // WriteHuggingFace() reports it.
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> WriteResNet(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(CheckTransformersKeys(config));
  // The weights show num_channels. The others choose the outputs of a backbone, which is refused.
  config.Ignore({"num_channels", "out_features", "out_indices", "stage_names"});
  if (IsThere(checkpoint.folder / "modules.json"))
    return config.Refuse("a ResNet with a modules.json");
  const std::string name = ClassName(config);
  const bool classifies = name == "ResNetForImageClassification";
  if (!classifies && !name.empty() && name != "ResNetModel") {
    return config.Refuse("the head of " + Quoted(name));
  }
  if (classifies && (config.Json("num_labels") == "0" || config.Json("id2label") == "{}")) {
    return config.Refuse("a classifier whose num_labels or id2label gives it no classes");
  }
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "hidden_act", "relu"));
  const std::string prefix = checkpoint.Prefix("resnet");

  const Config pixels =
      Config::Read(checkpoint.folder / "preprocessor_config.json").value_or(Config());
  DescribePixels(pixels.Numbers("image_mean"), pixels.Numbers("image_std"), writer);
  ResNetWriter resnet(checkpoint, writer, activation);
  const std::vector stem = {TransformersUnit(JoinPath(prefix, "embedder.embedder"), 2)};
  resnet.WriteStem(stem);
  ABSL_RETURN_IF_ERROR(WriteTransformersStages(checkpoint, prefix, resnet));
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

// Whether timm's model of this name is a ResNet with no attention, blur or other norm.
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

// `pretrained` is the config's pretrained_cfg.
absl::Status CheckTimmKeys(const Config& config, const Config& pretrained) {
  // Names for people, and what transformers adds when it saves a model of timm's.
  config.Ignore({"architectures", "do_pooling", "dtype", "id2label", "initializer_range",
                 "label2id", "label_descriptions", "label_names", "model_type", "num_features",
                 "problem_type", "torch_dtype", "transformers_version"});
  // Where the weights came from, and names for people.
  pretrained.Ignore({"architecture", "custom_load", "description", "file", "first_conv",
                     "hf_hub_id", "label_descriptions", "label_names", "labels", "license", "notes",
                     "origin_url", "paper_ids", "paper_name", "source", "tag", "url"});
  // How the caller prepares an image.
  pretrained.Ignore({"crop_mode", "crop_pct", "fixed_input_size", "input_size", "interpolation",
                     "min_input_size", "pool_size", "test_crop_pct", "test_input_size",
                     "test_pool_size"});
  ABSL_RETURN_IF_ERROR(pretrained.RefuseUnless("classifier", {"fc"}));
  ABSL_RETURN_IF_ERROR(pretrained.RefuseUnless("hf_hub_filename", {"model.safetensors"}));
  const Config arguments = config.At("model_args");
  // Sizes, which the weights show, and settings of training.
  arguments.Ignore({"base_width", "cardinality", "channels", "drop_block_rate", "drop_path_rate",
                    "drop_rate", "in_chans", "layers", "num_classes", "stem_width",
                    "zero_init_last"});
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("global_pool", {"avg"}));
  ABSL_RETURN_IF_ERROR(arguments.RefuseUnless("global_pool", {"avg"}));
  return arguments.RefuseUnknown();
}

// timm adapts the stem, or draws a new classifier, where these differ from the saved weights.
absl::Status CheckTimmSizes(const Checkpoint& checkpoint, const Config& pretrained,
                            int64_t classes) {
  const Config arguments = checkpoint.config.At("model_args");
  if (arguments.Count("num_classes", classes) != classes) {
    return arguments.Refuse("a num_classes in model_args that differs from the saved model's");
  }
  const std::vector<double> size = pretrained.Numbers("input_size");
  const double channels = arguments.Number("in_chans", size.empty() ? 3 : size.front());
  const RecordTensor* stem =
      checkpoint.record.Find(checkpoint.Holds("conv1.0") ? "conv1.0.weight" : "conv1.weight");
  if (stem != nullptr && stem->tensor.spec().rank() == 4 && stem->tensor.shape()[1] != channels) {
    return arguments.Refuse("an in_chans or input_size that differs from the weights' channels");
  }
  return absl::OkStatus();
}

// The blocks are inferred from the weights, so a weight that is left over means an unknown kind of
// block.
absl::Status RefuseOtherWeights(const Checkpoint& checkpoint, const ManifestWriter& writer) {
  const std::vector<std::string_view> paths = writer.paths();
  const absl::flat_hash_set<std::string_view> used(paths.begin(), paths.end());
  for (const RecordTensor& tensor : checkpoint.record.tensors()) {
    const std::string_view path = tensor.path;
    if (!used.contains(path.substr(0, path.rfind('.')))) {
      return checkpoint.config.Refuse("a ResNet with the tensor " + Quoted(path));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> WriteTimmResNet(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  // Early configs had these keys at the top level.
  const Config pretrained = config.Has("pretrained_cfg") ? config.At("pretrained_cfg") : config;
  const int64_t classes = config.Count("num_classes", pretrained.Count("num_classes", 1000));
  // timm drops this many of the saved classes, if it is told which layer has them.
  const int64_t offset = pretrained.Has("label_offset") && pretrained.Has("classifier")
                             ? pretrained.Count("label_offset")
                             : 0;
  DescribePixels(pretrained.Numbers("mean"), pretrained.Numbers("std"), writer);
  ABSL_RETURN_IF_ERROR(CheckTimmKeys(config, pretrained));
  ABSL_RETURN_IF_ERROR(pretrained.RefuseUnknown());
  ABSL_RETURN_IF_ERROR(CheckTimmSizes(checkpoint, pretrained, classes));

  ResNetWriter resnet(checkpoint, writer, {"relu {}"});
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
  if (classes > 0) {
    writer.Add({"", "fc", "linear {}"});
    if (offset > 0) writer.Add({.op = OpText("slice", {absl::StrCat("dim: 1 start: ", offset)})});
  }
  writer.Output(classes > 0 ? "logits" : "features");
  ABSL_RETURN_IF_ERROR(RefuseOtherWeights(checkpoint, writer));
  return resnet.Summary(classes > 0);
}

const Registration kResNet({.name = "resnet", .write = WriteResNet});
const Registration kTimmResNet({.name = "timm's plain ResNets",
                                .write = WriteTimmResNet,
                                .matches_timm = IsTimmResNet});

}  // namespace
}  // namespace kiln
