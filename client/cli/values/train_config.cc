#include "client/cli/values/train_config.h"

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "client/cli/terminal/paths.h"
#include "core/errors/quote.h"
#include "kiln/training.h"

namespace kiln {

absl::StatusOr<v1::AdaGradConfig> LoadTrainConfig(const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadArgumentText(file));
  // Burn's examples save the optimizer's config within the one for the whole training.
  const auto whole = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (whole.contains("optimizer")) text = whole["optimizer"].dump();
  absl::StatusOr<v1::AdaGradConfig> config = ParseAdaGradConfig(text);
  ABSL_RETURN_IF_ERROR(About(file, config.status()));
  return config;
}

}  // namespace kiln
