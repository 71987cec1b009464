#include "core/importer/hugging_face/registry.h"

#include <algorithm>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

std::vector<Architecture>& Architectures() {
  static absl::NoDestructor<std::vector<Architecture>> architectures;
  return *architectures;
}

}  // namespace

bool Checkpoint::Holds(std::string_view path) const {
  return record.Find(path) != nullptr || !record.Under(path).empty();
}

int64_t Checkpoint::Rows(std::string_view path) const {
  const RecordTensor* table = record.Find(JoinPath(path, "weight"));
  return table == nullptr || table->tensor.shape().empty() || table->tensor.elements() == 0
             ? 0
             : table->tensor.shape()[0];
}

std::string Checkpoint::Prefix(std::string_view name) const {
  return std::string(Holds(name) ? name : "");
}

Registration::Registration(const Architecture& architecture) {
  Architectures().push_back(architecture);
}

bool IsTimmConfig(const Config& config) {
  return config.Has("pretrained_cfg") || (config.Has("architecture") && config.Has("first_conv"));
}

absl::StatusOr<Architecture> FindArchitecture(const Config& config) {
  const bool timm = IsTimmConfig(config);
  const std::string_view key = timm ? "architecture" : "model_type";
  const std::string name = config.Text(key);
  ABSL_RETURN_IF_ERROR(config.status());
  if (name.empty()) return config.Refuse(absl::StrCat("a model with no ", key));
  std::vector<std::string_view> known;
  for (const Architecture& architecture : Architectures()) {
    const auto matches = architecture.matches_timm;
    if (matches == nullptr ? !timm && name == architecture.name : timm && matches(name)) {
      return architecture;
    }
    known.push_back(architecture.name);
  }
  std::ranges::sort(known);
  return config.Refuse(
      absl::StrCat("the architecture ", Quoted(name), "; it knows ", absl::StrJoin(known, ", ")));
}

}  // namespace kiln
