#include "core/importer/hugging_face/image/timm.h"

#include <cmath>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

absl::StatusOr<std::string_view> TimmFilter(const Config& settings) {
  constexpr std::pair<std::string_view, std::string_view> kFilters[] = {
      {"bicubic", "BICUBIC"}, {"bilinear", "BILINEAR"}, {"box", "BOX"},
      {"hamming", "HAMMING"}, {"lanczos", "LANCZOS"},   {"nearest", "NEAREST"}};
  const std::string name =
      settings.IsSet("interpolation") ? settings.Text("interpolation") : "bicubic";
  for (const auto& [known, filter] : kFilters) {
    if (name == known) return filter;
  }
  return settings.Refuse("the interpolation " + Quoted(name));
}

// The image's sides, each over `share` and rounded down.
absl::StatusOr<PixelSize> TimmSize(const Config& settings, double share) {
  const std::vector<double> size = settings.Has("input_size") ? settings.Numbers("input_size")
                                                              : std::vector<double>{3, 224, 224};
  if (size.size() != 3) return settings.Refuse("an input_size of other than three numbers");
  const auto side = [&](double length) {
    return CheckedPixels(settings, "input_size over crop_pct", std::floor(length / share));
  };
  ABSL_ASSIGN_OR_RETURN(const int64_t height, side(size[1]));
  ABSL_ASSIGN_OR_RETURN(const int64_t width, side(size[2]));
  return PixelSize{height, width};
}

}  // namespace

Config PretrainedSettings(const Config& config) {
  return config.Has("pretrained_cfg") ? config.At("pretrained_cfg") : config;
}

absl::Status CheckTimmKeys(const Config& config) {
  const Config pretrained = PretrainedSettings(config);
  // Names for people, and what transformers adds when it saves a model of timm's.
  config.Ignore({"architectures", "do_pooling", "dtype", "id2label", "initializer_range",
                 "label2id", "label_descriptions", "label_names", "model_type", "num_features",
                 "problem_type", "torch_dtype", "transformers_version"});
  // Where the weights came from, and names for people.
  pretrained.Ignore({"architecture", "custom_load", "description", "file", "first_conv",
                     "hf_hub_id", "label_descriptions", "label_names", "labels", "license", "notes",
                     "origin_url", "paper_ids", "paper_name", "source", "tag", "url"});
  // How a photo is prepared.
  pretrained.Ignore({"crop_mode", "crop_pct", "fixed_input_size", "input_size", "interpolation",
                     "mean", "min_input_size", "pool_size", "std", "test_crop_pct",
                     "test_input_size", "test_pool_size"});
  return pretrained.RefuseUnless("hf_hub_filename", {"model.safetensors"});
}

absl::StatusOr<ImageSteps> ReadTimmTransform(const Config& config) {
  const Config settings = PretrainedSettings(config);
  ABSL_RETURN_IF_ERROR(settings.RefuseUnless("crop_mode", {"center", "squash"}));
  const double share = settings.IsSet("crop_pct") ? settings.Number("crop_pct", 1) : 0.875;
  if (share > 1) return settings.Refuse("a crop_pct above 1");
  ImageSteps steps = {.source = settings,
                      .round_crop = true,
                      .mean = {0.485, 0.456, 0.406},
                      .deviation = {0.229, 0.224, 0.225}};
  ABSL_ASSIGN_OR_RETURN(steps.filter, TimmFilter(settings));
  ABSL_ASSIGN_OR_RETURN(steps.crop, TimmSize(settings, 1));
  ABSL_ASSIGN_OR_RETURN(const PixelSize larger, TimmSize(settings, share));
  if (settings.Json("crop_mode") == R"("squash")") {
    steps.size = larger;
  } else if (larger.height == larger.width) {
    steps.shortest_edge = larger.height;
  } else {
    return settings.Refuse("an input_size that is not square, unless crop_mode is \"squash\"");
  }
  if (settings.IsSet("mean")) steps.mean = settings.Numbers("mean");
  if (settings.IsSet("std")) steps.deviation = settings.Numbers("std");
  return steps;
}

absl::StatusOr<std::vector<std::string>> TimmLabels(const Config& config, int64_t classes) {
  const Config source = config.Has("label_names") ? config : PretrainedSettings(config);
  const std::string_view key = source.Has("label_names") ? "label_names" : "labels";
  if (!source.Json(key).starts_with('{')) {
    std::vector<std::string> labels = source.Texts(key);
    if (labels.empty() || std::ssize(labels) == classes) return labels;
    return source.Refuse(absl::StrCat(labels.size(), " ", key, " for a classifier of ", classes));
  }
  // By index, which may have gaps.
  const Config names = source.At(key);
  std::vector<std::string> labels;
  labels.reserve(classes);
  for (int64_t id = 0; id < classes; ++id) {
    const std::string index = absl::StrCat(id);
    labels.push_back(names.Text(index, index));
  }
  ABSL_RETURN_IF_ERROR(names.RefuseUnknown());
  return labels;
}

}  // namespace kiln
