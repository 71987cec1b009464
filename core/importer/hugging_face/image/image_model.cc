#include "core/importer/hugging_face/image/image_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/importer/hugging_face/image/processor.h"
#include "core/importer/hugging_face/image/timm.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

std::string SizeField(std::string_view name, const PixelSize& size) {
  return absl::StrCat(name, " { height: ", size.height, " width: ", size.width, " }");
}

std::string NumbersField(std::string_view name, const std::vector<double>& numbers) {
  const auto append = [](std::string* text, double number) { *text += NumberText(number); };
  return absl::StrCat(name, ": [", absl::StrJoin(numbers, ", ", append), "]");
}

absl::Status CheckStepsFit(const ImageSteps& steps, const PixelInput& input) {
  const Config& source = steps.source;
  ABSL_RETURN_IF_ERROR(source.status());
  if (input.channels != 3 && (input.channels != 1 || steps.converts_to_rgb)) {
    return source.Refuse(absl::StrCat(steps.converts_to_rgb ? "do_convert_rgb" : "photos",
                                      " for a model whose num_channels is ", input.channels));
  }
  if (input.size && input.size != (steps.crop ? steps.crop : steps.size)) {
    return source.Refuse(absl::StrCat("a size or crop_size that does not always give the model's ",
                                      input.size->height, " x ", input.size->width, " pixels"));
  }
  const auto is_float = [](double x) { return std::abs(x) <= std::numeric_limits<float>::max(); };
  const auto divides = [](double x) { return std::abs(x) >= std::numeric_limits<float>::min(); };
  for (const std::vector<double>& numbers : {steps.mean, steps.deviation}) {
    if (numbers.size() != 1 && std::ssize(numbers) != input.channels) {
      return source.Refuse(absl::StrCat("a mean or std of ", numbers.size(),
                                        " numbers where num_channels is ", input.channels));
    }
    if (!std::ranges::all_of(numbers, is_float)) return source.Refuse("a mean or std beyond FP32");
  }
  if (!is_float(steps.rescale)) return source.Refuse("a rescale_factor beyond FP32");
  if (!std::ranges::all_of(steps.deviation, divides)) return source.Refuse("a std of 0");
  return absl::OkStatus();
}

void AddStepFields(const ImageSteps& steps, std::vector<std::string>& fields) {
  const ImageSteps usual;
  if (steps.size) fields.push_back(SizeField("size", *steps.size));
  if (steps.shortest_edge) fields.push_back(absl::StrCat("shortest_edge: ", *steps.shortest_edge));
  if (!steps.filter.empty()) fields.push_back(absl::StrCat("filter: ", steps.filter));
  if (steps.crop) fields.push_back(SizeField("crop", *steps.crop));
  if (steps.round_crop) fields.emplace_back("round_crop: true");
  if (steps.rescale != usual.rescale) fields.push_back("rescale: " + NumberText(steps.rescale));
  if (steps.mean != usual.mean) fields.push_back(NumbersField("mean", steps.mean));
  if (steps.deviation != usual.deviation) fields.push_back(NumbersField("std", steps.deviation));
}

absl::StatusOr<std::vector<std::string>> ImageFields(const Checkpoint& checkpoint,
                                                     const PixelInput& input,
                                                     std::string_view output, int64_t classes) {
  // A copy, so that a mistake in it does not refuse the graph.
  const Config config = checkpoint.config.Detached();
  const bool timm = IsTimmConfig(config);
  ABSL_ASSIGN_OR_RETURN(const ImageSteps steps,
                        timm ? ReadTimmTransform(config) : ReadImageProcessor(checkpoint));
  ABSL_RETURN_IF_ERROR(CheckStepsFit(steps, input));
  std::vector<std::string> fields = {classes > 0 ? "task: CLASSIFY" : "task: EMBED",
                                     "input: \"pixel_values\"", "output: " + Literal(output)};
  if (input.channels == 1) fields.emplace_back("color: GREY");
  AddStepFields(steps, fields);
  if (classes == 0) return fields;
  ABSL_ASSIGN_OR_RETURN(const std::string_view activation, ClassActivation(config, classes));
  fields.push_back(absl::StrCat("activation: ", activation));
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> labels,
                        timm ? TimmLabels(config, classes) : ClassLabels(config, classes));
  for (const std::string& label : labels) fields.push_back("labels: " + Literal(label));
  ABSL_RETURN_IF_ERROR(config.status());
  return fields;
}

}  // namespace

void WritePixelInput(const PixelInput& input, ManifestWriter& writer) {
  using Axis = ManifestWriter::Axis;
  const Axis height = input.size ? Axis{input.size->height} : Axis{-1, "height"};
  const Axis width = input.size ? Axis{input.size->width} : Axis{-1, "width"};
  writer.Comment("[batch, channel, height, width], as the model's preprocessor gives it.");
  writer.Input("pixel_values", DType::kFp32, {{-1, "batch"}, {input.channels}, height, width});
}

void WriteImageModel(const Checkpoint& checkpoint, const PixelInput& input, std::string_view output,
                     int64_t classes, ManifestWriter& writer) {
  const absl::StatusOr<std::vector<std::string>> fields =
      ImageFields(checkpoint, input, output, classes);
  if (fields.ok()) {
    writer.SetImage(*fields);
  } else {
    writer.SetNoImage(fields.status());
  }
}

}  // namespace kiln
