#include "core/model/binding.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/ops/table.h"
#include "core/tensor/text.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

std::string_view Parent(std::string_view path) {
  const size_t dot = path.rfind('.');
  return dot == std::string_view::npos ? "." : path.substr(0, dot);
}

// Lists the paths that do hold tensors, those that begin most like `path` first.
absl::Status NoSuchPath(const Record& record, std::string_view path) {
  if (record.Find(path) != nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(path), " is a tensor; its module's path is ", Quoted(Parent(path))));
  }
  std::vector<std::string_view> modules;
  absl::flat_hash_set<std::string_view> seen;
  for (const RecordTensor& tensor : record.tensors()) {
    if (seen.insert(Parent(tensor.path)).second) modules.push_back(Parent(tensor.path));
  }
  std::ranges::stable_sort(modules, std::greater(), [&](std::string_view module) {
    return std::ranges::mismatch(module, path).in1 - module.begin();
  });
  return absl::NotFoundError(absl::StrCat("the record has no tensors under ", Quoted(path),
                                          "; its modules are ", ListNames(modules)));
}

absl::StatusOr<NamedTensors> FindByName(const Ports& ports, const Record& record,
                                        std::string_view path) {
  const std::vector<const RecordTensor*> tensors = record.Under(path);
  if (tensors.empty()) return NoSuchPath(record, path);
  NamedTensors weights;
  std::vector<std::string_view> unused;
  for (const RecordTensor* tensor : tensors) {
    const auto name = std::string_view(tensor->path).substr(path == "." ? 0 : path.size() + 1);
    const auto* port = std::ranges::find_if(ports, [&](const Port& port) {
      return port.name == name || (!port.alias.empty() && port.alias == name);
    });
    if (port == ports.end()) {
      if (IsFloat(tensor->tensor.dtype())) unused.push_back(name);
    } else if (weights.contains(port->name)) {
      return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " holds both ", port->name,
                                                     " and ", port->alias, ", its other name"));
    } else {
      weights.Add(port->name, tensor->tensor);
    }
  }
  if (unused.empty() && !weights.empty()) return weights;
  std::vector<std::string_view> names;
  for (const Port& port : ports) names.push_back(port.name);
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(path), " holds ", unused.empty() ? "only integer tensors" : ListNames(unused),
      ", which the op would not use; its weights are ", ListNames(names)));
}

absl::StatusOr<NamedTensors> FindByPosition(const Ports& ports, const Record& record,
                                            std::string_view path) {
  const auto& tensors = record.tensors();
  size_t position = 0;
  if ((path != "." && !absl::SimpleAtoi(path, &position)) || position >= tensors.size()) {
    return absl::NotFoundError(absl::StrCat(
        "the record has no names, so a path is the position of a module's first tensor, below ",
        tensors.size(), ", and not ", Quoted(path)));
  }
  NamedTensors weights;
  for (const Port& port : ports) {
    if (!port.by_position) continue;
    if (position == tensors.size()) {
      return absl::InvalidArgumentError(absl::StrCat("the record ends before ", port.name,
                                                     ", which would be its tensor ", position));
    }
    weights.Add(port.name, tensors[position++].tensor);
  }
  if (path == "." && position < tensors.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the op would use ", position, " of the record's ", tensors.size(),
                     " tensors; give the position of its first one as the path"));
  }
  if (weights.empty()) return absl::InvalidArgumentError("it takes no weights by position");
  return weights;
}

// The minor version of Burn 0.x that moved the op's epsilon under the square root, if the op does
// not say where it is; otherwise 0.
int UnstatedFormulaChange(const v1::Op& op) {
  if (op.has_layer_norm() && !op.layer_norm().has_epsilon_outside_sqrt()) return 14;
  if (op.has_group_norm() && !op.group_norm().has_epsilon_outside_sqrt()) return 17;
  if (op.has_instance_norm() && !op.instance_norm().has_epsilon_outside_sqrt()) return 17;
  return 0;
}

}  // namespace

absl::StatusOr<NamedTensors> FindWeights(const v1::Op& op, const Record& record,
                                         std::string_view path) {
  ABSL_ASSIGN_OR_RETURN(const OpDefinition* definition, FindOp(op));
  Ports ports;
  for (const Port& port : definition->ports(op)) {
    if (port.weight) ports.push_back(port);
  }
  const auto find = [&]() -> absl::StatusOr<NamedTensors> {
    if (ports.empty()) return absl::InvalidArgumentError("it takes no weights");
    if (path.empty()) return absl::InvalidArgumentError("the path is empty; the root is \".\"");
    return (record.positional() ? FindByPosition : FindByName)(ports, record, path);
  };
  absl::StatusOr<NamedTensors> weights = find();
  if (!weights.ok()) return About(OpName(op), weights.status());
  return weights;
}

std::optional<Warning> CheckBurnVersion(const v1::Op& op, const Record& record) {
  const std::string& version = record.burn_version();
  const std::vector<std::string_view> numbers = absl::StrSplit(version, '.');
  const int changed = UnstatedFormulaChange(op);
  unsigned minor = 0;
  if (numbers.size() < 2 || numbers[0] != "0" || !absl::SimpleAtoi(numbers[1], &minor) ||
      minor >= changed) {
    return std::nullopt;
  }
  return Warning{
      "old_record",
      absl::StrCat(OpName(op), ": the record is from Burn 0.", minor, ", and before 0.", changed,
                   " Burn divided by sqrt(variance) + epsilon; set epsilon_outside_sqrt to true "
                   "for the numbers that it was trained on, or to false for today's formula")};
}

}  // namespace kiln
