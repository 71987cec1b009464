#include "core/importer/hugging_face/text/attention_settings.h"

#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

absl::StatusOr<std::string> RotaryAttribute(const Config& parameters, double theta) {
  const std::string_view type = parameters.Either("rope_type", "type");
  ABSL_RETURN_IF_ERROR(parameters.RefuseUnless(type, {"default", "linear"}));
  const bool linear = parameters.Text(type) == "linear";
  const double factor = parameters.Has("factor") ? parameters.Number("factor", 0) : 0;
  theta = parameters.Number("rope_theta", theta);
  if (parameters.Number("partial_rotary_factor", 1) != 1) {
    return parameters.Refuse("a partial_rotary_factor other than 1");
  }
  ABSL_RETURN_IF_ERROR(parameters.RefuseUnknown());
  if (linear && factor <= 0) return parameters.Refuse("a linear rope_type with no factor above 0");
  if (theta <= 0) return parameters.Refuse("a rope_theta of " + NumberText(theta));
  return OpText("rotary",
                {"theta: " + NumberText(theta), linear ? "stretch: " + NumberText(factor) : ""});
}

absl::StatusOr<SlidingLayers> ReadSlidingLayers(const Config& config, int64_t count,
                                                SlidingLayers usual) {
  if (!config.Has("layer_types")) return usual;
  std::vector<bool> slides;
  for (const std::string& type : config.Texts("layer_types")) {
    if (type != "full_attention" && type != "sliding_attention") {
      return config.Refuse(absl::StrCat(Quoted(type), " among the layer_types"));
    }
    slides.push_back(type == "sliding_attention");
  }
  if (std::ssize(slides) < count) {
    return config.Refuse(absl::StrCat(slides.size(), " layer_types for ", count, " layers"));
  }
  return SlidingLayers([slides = std::move(slides)](int64_t index) { return slides[index]; });
}

}  // namespace kiln
