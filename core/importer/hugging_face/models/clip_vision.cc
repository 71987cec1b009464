#include "absl/status/status_macros.h"
#include "core/importer/hugging_face/image/heads.h"
#include "core/importer/hugging_face/image/patches.h"
#include "core/importer/hugging_face/models/clip.h"

namespace kiln {
namespace {

absl::StatusOr<std::string> WriteClipVisionModel(const Checkpoint& checkpoint,
                                                 ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_ASSIGN_OR_RETURN(const bool projects, IsProjectedClipTower(checkpoint, "CLIPVisionModel"));
  ABSL_ASSIGN_OR_RETURN(const PixelInput input, WriteClipVision(checkpoint, config, writer));
  writer.Output("last_hidden_state");
  WriteClipVisionPooler(checkpoint, config, projects, writer);
  const std::string pooled = projects ? "image_embeds" : "pooler_output";
  writer.Output(pooled);
  WriteImageEmbedding(checkpoint, input, {"last_hidden_state", pooled}, writer);
  return "clip's tower of images";
}

const Registration kClipVision({.name = "clip_vision_model", .write = WriteClipVisionModel});

}  // namespace

absl::StatusOr<PixelInput> WriteClipVision(const Checkpoint& checkpoint, const Config& tower,
                                           ManifestWriter& writer) {
  const std::string prefix = checkpoint.Prefix("vision_model");
  ABSL_ASSIGN_OR_RETURN(const LayerStack layers, DescribeClipLayers(tower, prefix, 12));
  const Patches patches = {.projection = JoinPath(prefix, "embeddings.patch_embedding"),
                           .class_token = JoinPath(prefix, "embeddings.class_embedding"),
                           .positions = JoinPath(prefix, "embeddings.position_embedding.weight"),
                           .bias = false,
                           .default_size = 32};
  ABSL_ASSIGN_OR_RETURN(const PixelInput input, WritePatches(patches, tower, writer));
  writer.Add({"", JoinPath(prefix, "pre_layrnorm"), layers.norm_op});  // So transformers spells it.
  WriteLayers(layers, checkpoint, writer);
  return input;
}

void WriteClipVisionPooler(const Checkpoint& checkpoint, const Config& tower, bool projects,
                           ManifestWriter& writer) {
  WriteClassToken(writer.Latest("tokens"), writer);
  writer.Add({"", JoinPath(checkpoint.Prefix("vision_model"), "post_layernorm"),
              NormOp("layer_norm", tower.Number("layer_norm_eps", 1e-5))});
  if (projects) writer.Add({"", "visual_projection", LinearOp(/*bias=*/false)});
}

}  // namespace kiln
