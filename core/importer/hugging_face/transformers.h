// What the config.json of every architecture of transformers has in common. Thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// Ignores the common keys that do not change a model's outputs, and refuses some that do.
absl::Status CheckTransformersKeys(const Config& config);

// The last name in `architectures`, such as "BertModel". May be empty.
std::string ClassName(const Config& config);

// The ops for the activation that the config names under `key`.
absl::StatusOr<OpChain> ActivationOps(const Config& config, std::string_view key,
                                      std::string_view fallback);

// The attribute of `attention` that masks as transformers does. `implementation`, unless it is
// empty, takes the place of the config's attn_implementation.
absl::StatusOr<std::string> MinFloat(const Config& config, std::string_view implementation = "");

// Whether `path`, as sentence-transformers saves it, names the class `name` of torch.nn.
bool IsTorchModule(std::string_view path, std::string_view name);

// The names of a classifier's `classes`, in order.
absl::StatusOr<std::vector<std::string>> ClassLabels(const Config& config, int64_t classes);

// The TextModel.Activation that the pipelines apply to the logits of `classes`.
absl::StatusOr<std::string_view> ClassActivation(const Config& config, int64_t classes);

// Makes the latest node's value the output `logits`, with the config's labels in a comment.
void WriteLogits(const Config& config, ManifestWriter& writer);

}  // namespace kiln
