#include "core/importer/hugging_face/image/patches.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace kiln {
namespace {

// Writes the value `positions` for the request's size. The table has a square of `side` patches.
void WriteResizedPositions(const std::string& table, int64_t side, int64_t patch,
                           ManifestWriter& writer) {
  writer.Section("The positions, resized to the image's patches");
  writer.Add({"", table, "constant {}"});
  writer.Add({"positions.table", "", "cast { dtype: FP32 }"});
  writer.Add({"positions.class", "", "slice { dim: 1 end: 1 }"});
  writer.Add({"", "", "slice { dim: 1 start: 1 }", {{"x", "positions.table"}}});
  writer.Add({.op = absl::Substitute("reshape { shape: [1, $0, $0, -1] }", side)});
  writer.Add(
      {.op = OpText("interpolate2d",
                    {absl::Substitute(R"(output_size: ["height / $0", "width / $0"])", patch),
                     "mode: CUBIC align_corners: false channels_last: true"})});
  writer.Add({"positions.patches", "", "flatten { end_dim: 2 }"});
  writer.Add(
      {"positions", "", "cat { dim: 1 }", {{"x", "positions.class"}, {"x1", "positions.patches"}}});
}

}  // namespace

absl::StatusOr<PixelInput> WritePatches(const Patches& patches, const Config& config,
                                        ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(const PixelSize image, ReadPixelSize(config, "image_size", 224));
  ABSL_ASSIGN_OR_RETURN(const PixelSize patch,
                        ReadPixelSize(config, "patch_size", patches.default_size));
  PixelInput input = {.channels = config.Count("num_channels", 3)};
  if (!patches.any_size) input.size = image;
  WritePixelInput(input, writer);
  if (patches.any_size) {
    if (image.height != image.width || patch.height != patch.width) {
      return config.Refuse("an image_size or patch_size that is not square");
    }
    WriteResizedPositions(patches.positions, image.height / patch.height, patch.height, writer);
  }

  writer.Section("A token for each patch, after the class token");
  const std::string window =
      absl::Substitute("kernel_size: [$0, $1] stride: [$0, $1]", patch.height, patch.width);
  writer.Add({.weights = patches.projection,
              .op = OpText("conv2d", {window, patches.bias ? "" : "bias: false"}),
              .inputs = {{"x", "pixel_values"}}});
  writer.Add({.op = "flatten { start_dim: 2 }"});
  writer.Add({"patches", "", "transpose {}"});
  writer.Add({"", patches.class_token, "constant {}"});
  writer.Add({.op = "cast { dtype: FP32 }"});
  writer.Add({"", "", R"(expand { shape: ["like[0]", "1", "-1"] })", {{"like", "pixel_values"}}});
  writer.Add({"", "", "cat { dim: 1 }", {{"x1", "patches"}}});
  if (patches.any_size) {
    writer.Add({"placed_patches", "", "add {}", {{"other", "positions"}}});
  } else {
    writer.Add({"placed_patches", patches.positions, "add {}"});
  }
  return input;
}

void WriteClassToken(const std::string& tokens, ManifestWriter& writer) {
  writer.Section("The class token");
  writer.Add({"", "", "slice { dim: 1 end: 1 }", {{"x", tokens}}});
  writer.Add({.op = "squeeze { dim: 1 }"});
}

void WriteMeanOfPatches(const std::string& tokens, ManifestWriter& writer) {
  writer.Section("The mean of the patches");
  writer.Add({"", "", "slice { dim: 1 start: 1 }", {{"x", tokens}}});
  writer.Add({.op = "mean_dim { dim: 1 keep_dim: false }"});
}

}  // namespace kiln
