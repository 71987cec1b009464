#include "core/importer/burn/example_roles.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

// How likely it is to be the input and not the output. A name counts for more than a shape.
int InputScore(const RecordTensor& entry, const Layer& first) {
  const std::string& name = entry.path;
  if (name == "x" || name.starts_with("input")) return 3;
  if (name == "y" || name.starts_with("output") || name == "logits") return -1;
  const Shape& shape = entry.tensor.shape();
  if (shape.size() < 2) return 0;
  const bool convolves = first.shape.size() > 2;
  if (convolves && shape.size() == first.shape.size() && shape[1] == first.in) return 2;
  return (convolves ? shape.size() > 2 : shape.back() == first.in) ? 1 : 0;
}

}  // namespace

absl::StatusOr<ExampleRoles> FindExampleRoles(const Record& example, const Layer& first) {
  ExampleRoles roles;
  std::vector<const RecordTensor*> floats;
  std::vector<std::string_view> names;
  for (const RecordTensor& entry : example.tensors()) {
    names.push_back(entry.path);
    if (entry.tensor.dtype() == DType::kBool) {
      roles.mask = &entry;
    } else {
      (IsFloat(entry.tensor.dtype()) ? floats : roles.ids).push_back(&entry);
    }
  }
  std::ranges::sort(roles.ids, {}, &RecordTensor::path);
  const bool embeds = first.kind == Layer::Kind::kEmbedding;
  const auto score = [&](const RecordTensor* entry) { return InputScore(*entry, first); };
  if (floats.size() != (embeds ? 1 : 2) || embeds == roles.ids.empty() ||
      (!embeds && score(floats[0]) == score(floats[1]))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the example should have ", embeds ? "the integer input tokens" : "the float input x",
        " and the float output y, but has ", ListNames(names)));
  }
  std::ranges::sort(floats, {}, score);
  roles.output = floats.front()->path;
  if (embeds) return roles;
  roles.x = floats.back();
  const TensorSpec& spec = roles.x->tensor.spec();
  if (spec.dtype != DType::kFp32 || spec.rank() < 2) {
    return absl::InvalidArgumentError(absl::StrCat("the example's input ", Quoted(roles.x->path),
                                                   " must be FP32 [batch, ...], but is ", spec));
  }
  return roles;
}

}  // namespace kiln
