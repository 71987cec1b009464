// Between the stem and the outputs, images have their channels last, where the norms and the linear
// layers need them.

#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "core/importer/hugging_face/image/heads.h"
#include "core/importer/hugging_face/layers.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

// Only the last norm reads layer_norm_eps.
constexpr char kConvNextNorm[] = "layer_norm { epsilon: 1e-6 }";

std::string ConvOfTiles(const PixelSize& tile) {
  return absl::Substitute("conv2d { kernel_size: [$0, $1] stride: [$0, $1] channels_last: true }",
                          tile.height, tile.width);
}

void WriteConvNextBlock(const Checkpoint& checkpoint, const std::string& name,
                        const std::string& path, const OpChain& activation,
                        ManifestWriter& writer) {
  const std::string x = writer.Latest(name + ".input");
  writer.Section(name);
  writer.Add(
      {"", path + ".dwconv",
       absl::Substitute("conv2d { kernel_size: 7 padding: 3 groups: $0 channels_last: true }",
                        checkpoint.Rows(path + ".dwconv"))});
  writer.Add({"", path + ".layernorm", kConvNextNorm});
  writer.Add({"", path + ".pwconv1", "linear {}"});
  writer.Chain(activation);
  writer.Add({"", path + ".pwconv2", "linear {}"});
  if (checkpoint.config.Number("layer_scale_init_value", 1e-6) > 0) {
    writer.Add({"", path + ".layer_scale_parameter", "mul {}"});
  }
  writer.Add({name, "", "add {}", {{"other", x}}});
}

absl::StatusOr<std::string> WriteConvNext(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_ASSIGN_OR_RETURN(const bool classifies, ClassifiesImages(checkpoint, "ConvNext"));
  config.Ignore({"drop_path_rate", "hidden_sizes", "image_size", "layer_scale_init_value"});
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "hidden_act", "gelu"));
  ABSL_ASSIGN_OR_RETURN(const PixelSize patch, ReadPixelSize(config, "patch_size", 4));
  const std::vector<double> depths =
      config.Has("depths") ? config.Numbers("depths") : std::vector<double>{3, 3, 9, 3};
  const int64_t stages = config.Count(config.Either("num_hidden_layers", "num_stages"), 4);
  if (stages > std::ssize(depths)) return config.Refuse("a num_stages beyond its depths");
  const std::string prefix = checkpoint.Prefix("convnext");

  const PixelInput input = {.channels = config.Count("num_channels", 3)};
  WritePixelInput(input, writer);
  writer.Add({.op = "permute { axes: [0, 2, 3, 1] }"});
  writer.Add({"", JoinPath(prefix, "embeddings.patch_embeddings"), ConvOfTiles(patch)});
  writer.Add({"stem", JoinPath(prefix, "embeddings.layernorm"), kConvNextNorm});
  for (int64_t stage = 0; stage < stages; ++stage) {
    const std::string path = JoinPath(prefix, absl::StrCat("encoder.stages.", stage));
    if (stage > 0) {
      writer.Section("Half the size");
      writer.Add({"", path + ".downsampling_layer.0", kConvNextNorm});
      writer.Add({"", path + ".downsampling_layer.1", ConvOfTiles({2, 2})});
    }
    for (int index = 0; index < depths[stage]; ++index) {
      const std::string block = absl::StrCat(path, ".layers.", index);
      WriteConvNextBlock(checkpoint, absl::StrCat("stage", stage, ".", index), block, activation,
                         writer);
      if (!checkpoint.Holds(block)) break;  // WriteHuggingFace() reports it.
    }
  }
  const std::string features = writer.Latest("features");
  writer.Section("Head");
  if (!classifies) {
    writer.Add({.op = "permute { axes: [0, 3, 1, 2] }"});
    writer.Output("last_hidden_state");
  }
  writer.Add(
      {"", "", "adaptive_avg_pool2d { output_size: 1 channels_last: true }", {{"x", features}}});
  writer.Add({.op = "flatten {}"});
  writer.Add({"", JoinPath(prefix, "layernorm"),
              NormOp("layer_norm", config.Number("layer_norm_eps", 1e-12))});
  const std::string summary = absl::StrCat("convnext with ", stages, " stages and ");
  if (classifies) return summary + WriteImageClassifier(checkpoint, input, "classifier", writer);
  writer.Output("pooler_output");
  return summary +
         WriteImageEmbedding(checkpoint, input, {"last_hidden_state", "pooler_output"}, writer);
}

const Registration kConvNext({.name = "convnext", .write = WriteConvNext});

}  // namespace
}  // namespace kiln
