#include "core/model/image_check.h"

#include <utf8_validity.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/image/preprocessor.h"

namespace kiln {
namespace {

using v1::ImageModel;

absl::Status CheckImageFields(const ImageModel& image) {
  if (image.task() != ImageModel::EMBED && image.task() != ImageModel::CLASSIFY) {
    return Invalid("its task must be EMBED or CLASSIFY");
  }
  if (!v1::TextModel::Activation_IsValid(image.activation())) {
    return Invalid("its activation is a number that has no name");
  }
  if (image.task() == ImageModel::EMBED && !image.labels().empty()) {
    return Invalid("it has ", image.labels_size(), " labels, but the task EMBED takes none");
  }
  const auto is_text = [](std::string_view bytes) {
    return utf8_range::IsStructurallyValid(bytes);
  };
  if (!std::ranges::all_of(image.labels(), is_text)) return Invalid("its labels must be UTF-8");
  return absl::OkStatus();
}

// Fills in the defaults of `input` and `output`.
absl::StatusOr<const CompiledGraph*> FindImageSignature(const Signatures& signatures,
                                                        ImageModel& image) {
  const CompiledGraph& whole = *signatures.all().back();
  if (image.output().empty() && whole.outputs().size() > 1) {
    return Invalid("it needs `output`, since the graph has several: ",
                   ListNames(whole.outputs().names()));
  }
  if (image.output().empty()) image.set_output(whole.outputs()[0].name);
  const CompiledGraph* graph = signatures.With({&image.output(), 1});
  if (graph == nullptr) {
    return Invalid("there is no output ", Quoted(image.output()), "; there are ",
                   ListNames(whole.outputs().names()));
  }
  const NamedSpecs& inputs = graph->inputs();
  if (inputs.size() != 1) {
    return Invalid("a photo gives one input, but the first signature with the output ",
                   Quoted(image.output()), " takes ", ListNames(inputs.names()),
                   "; a `signature` of that output alone takes only the inputs that it depends on");
  }
  if (image.input().empty()) image.set_input(inputs[0].name);
  if (image.input() == inputs[0].name) return graph;
  return Invalid("its input is ", Quoted(image.input()), ", but the output ",
                 Quoted(image.output()), " is computed from ", Quoted(inputs[0].name));
}

// The input for one photo, with kUnknownSize where a size is the photo's own to decide.
absl::StatusOr<TensorSpec> InputOfOnePhoto(const ImageModel& image, const TensorSpec& declared) {
  ABSL_ASSIGN_OR_RETURN(const ImagePreprocessor preprocessor, ImagePreprocessor::Create(image));
  const std::optional<ImageSize> size = preprocessor.fixed_size();
  TensorSpec photo{DType::kFp32, {1, kUnknownSize, kUnknownSize}};
  if (size) photo.shape = {1, size->height, size->width};
  const bool has_channels = preprocessor.channels() > 1 || declared.rank() != 3;
  const bool channels_first = has_channels && !preprocessor.channels_last();
  if (has_channels) {
    photo.shape.insert(photo.shape.begin() + (channels_first ? 1 : 3), preprocessor.channels());
  }
  if (declared.dtype != photo.dtype ||
      !std::ranges::equal(declared.shape, photo.shape, SizesMatch)) {
    return Invalid("a photo is preprocessed to ", photo, ", but input ", Quoted(image.input()),
                   " is ", declared);
  }
  if (size) return photo;
  const int axis = channels_first ? 2 : 1;
  const int64_t height = photo.shape[axis] = declared.shape[axis];
  const int64_t width = photo.shape[axis + 1] = declared.shape[axis + 1];
  const int64_t edge = image.shortest_edge();
  const auto allows = [&](int64_t shorter, int64_t longer) {
    return SizesMatch(shorter, edge) && (longer == kUnknownSize || longer >= edge);
  };
  if (!image.has_shortest_edge() || allows(height, width) || allows(width, height)) return photo;
  return Invalid("a photo's shorter side is resized to ", edge, ", but input ",
                 Quoted(image.input()), " is ", declared, "; it may need a `crop`");
}

absl::Status CheckImageOutput(const ImageModel& image, const CompiledGraph& graph,
                              const TensorSpec& for_one_photo) {
  const int64_t width = image.labels().empty() ? kUnknownSize : image.labels_size();
  const TensorSpec wanted{DType::kFp32, {1, width}};
  if (for_one_photo.dtype != wanted.dtype ||
      !std::ranges::equal(for_one_photo.shape, wanted.shape, SizesMatch) ||
      for_one_photo.shape.back() == 0) {
    return Invalid("for one photo, the task and the labels need ", Quoted(image.output()), " as ",
                   wanted, ", but it is ", for_one_photo);
  }
  if (graph.outputs().at(image.output()).shape.back() == kUnknownSize) {
    return Invalid("the last size of output ", Quoted(image.output()),
                   " must not depend on the input's sizes");
  }
  if (graph.batching() &&
      (graph.batching()->inputs[0].batch != 0 || graph.BatchAxisOfOutput(image.output()) != 0)) {
    return Invalid("the axis \"batch\" must be the first of input ", Quoted(image.input()),
                   " and of output ", Quoted(image.output()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ImageModel> ResolveImageModel(ImageModel image, const Signatures& signatures,
                                             const OpLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckImageFields(image));
  ABSL_ASSIGN_OR_RETURN(const CompiledGraph* graph, FindImageSignature(signatures, image));
  NamedSpecs inputs = graph->inputs();
  ABSL_ASSIGN_OR_RETURN(inputs[0].value, InputOfOnePhoto(image, inputs[0].value));
  const absl::StatusOr<Plan> plan = graph->MakePlan(inputs, {}, limits);
  if (!plan.ok()) {
    return Invalid("the graph must run a preprocessed photo, but: ", plan.status().message());
  }
  ABSL_RETURN_IF_ERROR(CheckImageOutput(image, *graph, plan->OutputSpecs().at(image.output())));
  return image;
}

}  // namespace kiln
