// timm's ResNets, whose blocks are inferred from the weights.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/image/timm.h"
#include "core/importer/hugging_face/models/resnet_writer.h"

namespace kiln {
namespace {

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
absl::Status CheckTimmResNetKeys(const Config& config, const Config& pretrained) {
  ABSL_RETURN_IF_ERROR(CheckTimmKeys(config));
  ABSL_RETURN_IF_ERROR(pretrained.RefuseUnless("classifier", {"fc"}));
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
  const Config pretrained = PretrainedSettings(config);
  const int64_t classes = config.Count("num_classes", pretrained.Count("num_classes", 1000));
  // timm drops this many of the saved classes, if it is told which layer has them.
  const int64_t offset = pretrained.Has("label_offset") && pretrained.Has("classifier")
                             ? pretrained.Count("label_offset")
                             : 0;
  ABSL_RETURN_IF_ERROR(CheckTimmResNetKeys(config, pretrained));
  ABSL_RETURN_IF_ERROR(pretrained.RefuseUnknown());
  ABSL_RETURN_IF_ERROR(CheckTimmSizes(checkpoint, pretrained, classes));

  ResNetWriter resnet(checkpoint, writer, {"relu {}"});
  const std::vector<ConvUnit> plain = {{"conv1", "bn1", 2}};
  const std::vector<ConvUnit> deep = {
      {"conv1.0", "conv1.1", 2}, {"conv1.3", "conv1.4"}, {"conv1.6", "bn1"}};
  const PixelInput input = resnet.WriteStem(checkpoint.Holds("conv1.0") ? deep : plain);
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
  const int64_t logits = classes > 0 ? std::max<int64_t>(checkpoint.Rows("fc") - offset, 0) : 0;
  const std::string_view output = classes > 0 ? "logits" : "features";
  writer.Output(output);
  WriteImageModel(checkpoint, input, output, logits, writer);
  ABSL_RETURN_IF_ERROR(RefuseOtherWeights(checkpoint, writer));
  return resnet.Summary(classes > 0 ? "a classifier" : "no head");
}

const Registration kTimmResNet({.name = "timm's plain ResNets",
                                .write = WriteTimmResNet,
                                .matches_timm = IsTimmResNet});

}  // namespace
}  // namespace kiln
