#include "core/optimizer/config.h"

#include <google/protobuf/json/json.h>

#include <charconv>
#include <cmath>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln::train {
namespace {

// The fewest digits that read back as `value`.
template <typename Float>
std::string Shortest(Float value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

}  // namespace

absl::StatusOr<v1::AdaGradConfig> CompleteConfig(v1::AdaGradConfig config) {
  const v1::AdaGradConfig::GradientClipping& clipping = config.grad_clipping();
  if (!config.unknown_fields().empty() || !config.weight_decay().unknown_fields().empty() ||
      !clipping.unknown_fields().empty()) {
    return absl::UnimplementedError("the config has a field that this server does not know");
  }
  if (config.has_grad_clipping() && !clipping.has_value() && !clipping.has_norm()) {
    return absl::InvalidArgumentError("grad_clipping must have a Value or a Norm");
  }
  if (!config.has_lr_decay()) config.set_lr_decay(0);
  if (!config.has_epsilon()) config.set_epsilon(1e-5F);
  const std::pair<std::string_view, double> numbers[] = {
      {"lr_decay", config.lr_decay()},
      {"epsilon", config.epsilon()},
      {"weight_decay's penalty", config.weight_decay().penalty()},
      {"grad_clipping's Value", clipping.value()},
      {"grad_clipping's Norm", clipping.norm()},
  };
  for (const auto& [name, number] : numbers) {
    if (std::isfinite(number) && number >= 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is ", number, ", but must be finite and not negative"));
  }
  return config;
}

absl::StatusOr<v1::AdaGradConfig> ParseConfig(std::string_view json) {
  v1::AdaGradConfig config;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(json, &config);
  if (status.ok()) return CompleteConfig(std::move(config));
  return absl::InvalidArgumentError("it is not an AdaGradConfig: " + Printable(status.message()));
}

std::string ConfigJson(const v1::AdaGradConfig& config) {
  const auto object = [](bool present, std::string_view key, float value) -> std::string {
    return present ? absl::StrCat("{\"", key, "\": ", Shortest(value), "}") : "null";
  };
  const v1::AdaGradConfig::GradientClipping& clipping = config.grad_clipping();
  return absl::StrCat("{\n  \"weight_decay\": ",
                      object(config.has_weight_decay(), "penalty", config.weight_decay().penalty()),
                      ",\n  \"grad_clipping\": ",
                      clipping.has_norm() ? object(true, "Norm", clipping.norm())
                                          : object(clipping.has_value(), "Value", clipping.value()),
                      ",\n  \"lr_decay\": ", Shortest(config.lr_decay()),
                      ",\n  \"epsilon\": ", Shortest(config.epsilon()), "\n}\n");
}

}  // namespace kiln::train
