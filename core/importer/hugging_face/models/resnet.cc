// transformers' ResNet.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/image/heads.h"
#include "core/importer/hugging_face/models/resnet_writer.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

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
  ABSL_ASSIGN_OR_RETURN(const bool classifies, ClassifiesImages(checkpoint, "ResNet"));
  config.Ignore({"num_channels"});  // The weights show it.
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "hidden_act", "relu"));
  const std::string prefix = checkpoint.Prefix("resnet");

  ResNetWriter resnet(checkpoint, writer, activation);
  const std::vector stem = {TransformersUnit(JoinPath(prefix, "embedder.embedder"), 2)};
  const PixelInput input = resnet.WriteStem(stem);
  ABSL_RETURN_IF_ERROR(WriteTransformersStages(checkpoint, prefix, resnet));
  if (!classifies) writer.Output("last_hidden_state");
  resnet.WriteAverage();
  if (!classifies) writer.Output("pooler_output");
  writer.Add({.op = "flatten {}"});
  return resnet.Summary(
      classifies
          ? WriteImageClassifier(checkpoint, input, "classifier.1", writer)
          : WriteImageEmbedding(checkpoint, input, {"last_hidden_state", "pooler_output"}, writer));
}

const Registration kResNet({.name = "resnet", .write = WriteResNet});

}  // namespace
}  // namespace kiln
