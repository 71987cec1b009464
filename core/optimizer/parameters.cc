#include "core/optimizer/parameters.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/record/formats/burn_types.h"

namespace kiln::train {
namespace {

// `pieces` is a pattern, split at its stars.
bool Matches(std::span<const std::string_view> pieces, std::string_view path) {
  if (pieces.size() == 1) return path == pieces.front();
  if (!absl::ConsumePrefix(&path, pieces.front()) || !absl::ConsumeSuffix(&path, pieces.back())) {
    return false;
  }
  for (const std::string_view piece : pieces.subspan(1, pieces.size() - 2)) {
    const size_t at = path.find(piece);
    if (at == std::string_view::npos) return false;
    path.remove_prefix(at + piece.size());
  }
  return true;
}

// In a format that gives every parameter an id, a tensor without one is not a parameter.
bool LacksItsId(const RecordTensor& entry, const Record& record) {
  return entry.id.empty() && HasTree(record);
}

}  // namespace

bool IsRunningStatistic(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('.') + 1);
  return name == "running_mean" || name == "running_var";
}

std::vector<Parameter> ListParameters(const Record& record) {
  std::vector<Parameter> parameters;
  absl::flat_hash_set<std::string_view> ids;
  for (const RecordTensor& entry : record.tensors()) {
    if (!IsFloat(entry.tensor.dtype()) || IsRunningStatistic(entry.path) ||
        LacksItsId(entry, record)) {
      continue;
    }
    if (entry.id.empty() || ids.insert(entry.id).second) {
      parameters.push_back({entry.path, entry.id, entry.tensor});
    }
  }
  return parameters;
}

absl::Status NotAParameter(std::string_view path, const Record& record,
                           std::span<const Parameter> parameters) {
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " is not a parameter: ", why...));
  };
  const RecordTensor* entry = record.Find(path);
  if (entry == nullptr) {
    std::vector<std::string_view> paths;
    for (const Parameter& parameter : parameters) paths.push_back(parameter.path);
    std::ranges::stable_sort(paths, std::greater(), [&](std::string_view other) {
      return std::ranges::mismatch(other, path).in1 - other.begin();
    });
    return refuse("the record has ", ListNames(paths));
  }
  if (!IsFloat(entry->tensor.dtype())) return refuse("it is ", entry->tensor.dtype());
  if (IsRunningStatistic(path)) return refuse("a batch_norm's step moves its running statistics");
  const auto first = std::ranges::find(parameters, entry->id, &Parameter::id);
  if (first == parameters.end()) return refuse("it has no id");
  return refuse("it has the id of ", Quoted(first->path), ", which comes first");
}

absl::StatusOr<std::vector<bool>> Match(const std::vector<std::string_view>& patterns,
                                        const std::vector<std::string_view>& paths) {
  std::vector<bool> chosen(paths.size(), patterns.empty());
  for (const std::string_view pattern : patterns) {
    const std::vector<std::string_view> pieces = absl::StrSplit(pattern, '*');
    bool any = false;
    for (size_t i = 0; i < paths.size(); ++i) {
      if (Matches(pieces, paths[i])) chosen[i] = any = true;
    }
    if (any) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the pattern ", Quoted(pattern), " matches none of the parameters: ", ListNames(paths)));
  }
  return chosen;
}

}  // namespace kiln::train
