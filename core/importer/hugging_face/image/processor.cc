#include "core/importer/hugging_face/image/processor.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln {
namespace {

// By Pillow's numbers, which `resample` holds.
constexpr std::string_view kPillowFilters[] = {"NEAREST", "LANCZOS", "BILINEAR",
                                               "BICUBIC", "BOX",     "HAMMING"};

// The defaults of a class.
struct ProcessorClass {
  // Without "ImageProcessor".
  std::string_view name;
  int64_t size = 224;
  // Whether `size` is that of both sides, and not of the shorter one.
  bool square = false;
  int64_t resample = 3;
  // 0 if it does not crop.
  int64_t crop = 0;
  // Whether it converts to RGB, and has CLIP's mean and deviation in place of 0.5.
  bool like_clip = false;
};

constexpr ProcessorClass kProcessorClasses[] = {
    {.name = "Bit", .crop = 224, .like_clip = true},
    {.name = "CLIP", .crop = 224, .like_clip = true},
    {.name = "ConvNext", .size = 384},
    {.name = "DeiT", .size = 256, .square = true, .crop = 224},
    {.name = "ViT", .square = true, .resample = 2}};

// By model_type, the class of settings that name none.
constexpr std::pair<std::string_view, std::string_view> kUsualProcessors[] = {
    {"clip", "CLIP"},  {"clip_vision_model", "CLIP"}, {"convnext", "ConvNext"},
    {"dinov2", "Bit"}, {"resnet", "ConvNext"},        {"vit", "ViT"}};

absl::StatusOr<Config> FindProcessorSettings(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const Config whole, Config::ReadIfThere(folder / "processor_config.json"));
  if (whole.Has("image_processor")) return whole.At("image_processor");
  const std::filesystem::path file = folder / "preprocessor_config.json";
  if (IsThere(file)) return Config::Read(file);
  return absl::NotFoundError("it has no preprocessor_config.json");
}

absl::StatusOr<ProcessorClass> FindProcessorClass(const Config& settings,
                                                  std::string_view model_type) {
  const std::string_view key =
      settings.Has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  const std::string given = settings.Has(key) ? settings.Text(key) : "";
  std::string_view name = given;
  for (const std::string_view end : {"Fast", "Pil", "ImageProcessor", "FeatureExtractor"}) {
    absl::ConsumeSuffix(&name, end);
  }
  for (const auto& [type, usual] : kUsualProcessors) {
    if (given.empty() && type == model_type) name = usual;
  }
  const auto* found = std::ranges::find(kProcessorClasses, name, &ProcessorClass::name);
  if (found != std::end(kProcessorClasses)) return *found;
  return settings.Refuse(absl::StrCat("the ", key, " ", Quoted(given)));
}

class ProcessorReader {
 public:
  ProcessorReader(const Config& settings, const ProcessorClass& defaults)
      : settings_(settings), defaults_(defaults), steps_{.source = settings} {}

  absl::StatusOr<ImageSteps> Read() && {
    ABSL_RETURN_IF_ERROR(settings_.RefuseAny({"auto_map", "do_pad"}));
    steps_.converts_to_rgb = IsOn("do_convert_rgb", defaults_.like_clip);
    if (IsOn("do_resize", true)) {
      ABSL_RETURN_IF_ERROR(ReadResize());
    }
    if (IsOn("do_center_crop", defaults_.crop > 0)) {
      if (steps_.crop) return settings_.Refuse("do_center_crop after the crop of crop_pct");
      ABSL_ASSIGN_OR_RETURN(steps_.crop, ReadPixelSize(settings_, "crop_size", defaults_.crop));
    }
    steps_.rescale =
        IsOn("do_rescale", true) ? settings_.Number("rescale_factor", steps_.rescale) : 1;
    if (IsOn("do_normalize", true)) {
      steps_.mean = Statistic("image_mean", {0.48145466, 0.4578275, 0.40821073});
      steps_.deviation = Statistic("image_std", {0.26862954, 0.26130258, 0.27577711});
    }
    // The settings of steps that are off, or that this class lacks.
    settings_.Ignore({"crop_pct", "crop_size", "default_to_square", "image_mean", "image_std",
                      "pad_size", "resample", "rescale_factor", "size", "use_square_size"});
    // What saved the file, and how the library holds images.
    settings_.Ignore({"_processor_class", "_valid_processor_keys", "data_format", "device",
                      "disable_grouping", "feature_extractor_type", "image_seq_length",
                      "input_data_format", "processor_class", "return_tensors"});
    ABSL_RETURN_IF_ERROR(settings_.RefuseUnknown());
    return std::move(steps_);
  }

 private:
  // Null turns a step off, whatever its default.
  bool IsOn(std::string_view key, bool fallback) const {
    return settings_.Json(key).empty() ? fallback : settings_.IsSet(key);
  }

  std::vector<double> Statistic(std::string_view key, const std::vector<double>& of_clip) const {
    if (!settings_.Json(key).empty()) return settings_.Numbers(key);
    return defaults_.like_clip ? of_clip : std::vector<double>(3, 0.5);
  }

  absl::Status ReadSize() {
    if (defaults_.name == "CLIP" && settings_.IsSet("use_square_size")) {
      steps_.size = {defaults_.size, defaults_.size};
      return absl::OkStatus();
    }
    const std::string json = settings_.Json("size");
    const Config sides = json.starts_with('{') ? settings_.At("size") : Config();
    if (sides.Keys() == std::vector<std::string>{"shortest_edge"}) {
      ABSL_ASSIGN_OR_RETURN(steps_.shortest_edge,
                            CheckedPixels(sides, "size", sides.Number("shortest_edge", 0)));
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(const PixelSize size, ReadPixelSize(settings_, "size", defaults_.size));
    const bool has_both = json.starts_with('{') || json.starts_with('[');
    if (json.empty() ? defaults_.square : has_both || IsOn("default_to_square", defaults_.square)) {
      steps_.size = size;
    } else {
      steps_.shortest_edge = size.height;
    }
    return absl::OkStatus();
  }

  // ConvNeXt's class squashes a photo to a large size, and crops a larger one to a small size.
  absl::Status ApplyCropShare() {
    constexpr int64_t kLeastSquashed = 384;
    if (!steps_.shortest_edge) return settings_.Refuse("ConvNeXt's size without a shortest_edge");
    const int64_t side = *std::exchange(steps_.shortest_edge, std::nullopt);
    if (side >= kLeastSquashed) {
      steps_.size = {side, side};
      return absl::OkStatus();
    }
    steps_.crop = {side, side};
    const double larger = std::floor(side / settings_.Number("crop_pct", 0.875));
    ABSL_ASSIGN_OR_RETURN(steps_.shortest_edge,
                          CheckedPixels(settings_, "size over crop_pct", larger));
    return absl::OkStatus();
  }

  absl::Status ReadResize() {
    const int64_t resample = settings_.Count("resample", defaults_.resample);
    if (resample >= std::ssize(kPillowFilters)) {
      return settings_.Refuse(absl::StrCat("the resample ", resample));
    }
    steps_.filter = kPillowFilters[resample];
    ABSL_RETURN_IF_ERROR(ReadSize());
    return defaults_.name == "ConvNext" ? ApplyCropShare() : absl::OkStatus();
  }

  const Config& settings_;
  const ProcessorClass& defaults_;
  ImageSteps steps_;
};

}  // namespace

absl::StatusOr<ImageSteps> ReadImageProcessor(const Checkpoint& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const Config settings, FindProcessorSettings(checkpoint.encoder_folder()));
  ABSL_ASSIGN_OR_RETURN(const ProcessorClass defaults,
                        FindProcessorClass(settings, checkpoint.config.Text("model_type")));
  return ProcessorReader(settings, defaults).Read();
}

}  // namespace kiln
