#include "core/graph/binding.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"
#include "core/graph/attributes.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

std::string_view Parent(std::string_view path) {
  const size_t dot = path.rfind('.');
  return dot == std::string_view::npos ? "." : path.substr(0, dot);
}

// Lists the paths that do hold tensors, the nearest to `path` first.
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
  return absl::NotFoundError(absl::StrCat("the record has no tensors under ", Quoted(path),
                                          Suggestion(path, modules), "; its modules are ",
                                          ListNames(Nearest(path, modules))));
}

absl::StatusOr<Binding> BindByName(std::span<const Port> ports, const Record& record,
                                   std::string_view path) {
  if (const RecordTensor* lone = record.Find(path); lone != nullptr && ports.size() == 1) {
    return Binding{{ports[0].name, lone}};
  }
  const std::vector<const RecordTensor*> tensors = record.Under(path);
  if (tensors.empty()) return NoSuchPath(record, path);
  Binding weights;
  std::vector<std::string_view> unused;
  for (const RecordTensor* tensor : tensors) {
    const auto name = std::string_view(tensor->path).substr(path == "." ? 0 : path.size() + 1);
    const auto port = std::ranges::find_if(ports, [&](const Port& port) {
      return port.name == name || (!port.alias.empty() && port.alias == name);
    });
    if (port == ports.end()) {
      if (IsFloat(tensor->tensor.dtype())) unused.push_back(name);
    } else if (weights.contains(port->name)) {
      return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " holds both ", port->name,
                                                     " and ", port->alias, ", its other name"));
    } else {
      weights.Add(port->name, tensor);
    }
  }
  if (unused.empty() && !weights.empty()) return weights;
  std::vector<std::string_view> names;
  for (const Port& port : ports) names.push_back(port.name);
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(path), " holds ", unused.empty() ? "only integer tensors" : ListNames(unused),
      ", which the op would not use; its weights are ", ListNames(names)));
}

// A binding of `ports` for each of `count` modules that follow one another.
absl::StatusOr<std::vector<Binding>> BindByPosition(std::span<const Port> ports, int64_t count,
                                                    const Record& record, std::string_view path) {
  const auto& tensors = record.tensors();
  size_t position = 0;
  if ((path != "." && !absl::SimpleAtoi(path, &position)) || position >= tensors.size()) {
    return absl::NotFoundError(absl::StrCat(
        "the record has no names, so a path is the position of a module's first tensor, below ",
        tensors.size(), ", and not ", Quoted(path)));
  }
  std::vector<Binding> modules;
  while (std::ssize(modules) < count) {
    Binding& weights = modules.emplace_back();
    for (const Port& port : ports) {
      if (!port.by_position) continue;
      if (position == tensors.size()) {
        return absl::InvalidArgumentError(absl::StrCat("the record ends before ", port.name,
                                                       ", which would be its tensor ", position));
      }
      weights.Add(port.name, &tensors[position++]);
    }
  }
  if (path == "." && position < tensors.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the op would use ", position, " of the record's ", tensors.size(),
                     " tensors; give the position of its first one as the path"));
  }
  if (modules[0].empty()) return absl::InvalidArgumentError("it takes no weights by position");
  return modules;
}

absl::Status CheckBindable(const v1::Op& op, const Record& record, std::string_view path) {
  if (path.empty()) return absl::InvalidArgumentError("the path is empty; the root is \".\"");
  if (record.format() != RecordFormat::kSafetensors || !LacksLayout(op)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a safetensors file does not say how its weights lie; give `layout: PYTORCH` for [out, in] "
      "or `layout: BURN` for [in, out], in the op or once in the manifest");
}

absl::StatusOr<Binding> BindPorts(const v1::Op& op, const Ports& ports, const Record& record,
                                  std::string_view path) {
  if (DefinitionOf(op).composite.is_stack()) return absl::InvalidArgumentError(kOnlyInManifests);
  if (ports.empty()) return absl::InvalidArgumentError("it takes no weights");
  ABSL_RETURN_IF_ERROR(CheckBindable(op, record, path));
  if (!record.positional()) return BindByName(ports, record, path);
  ABSL_ASSIGN_OR_RETURN(std::vector<Binding> modules, BindByPosition(ports, 1, record, path));
  return std::move(modules[0]);
}

absl::StatusOr<std::vector<Binding>> BindLayersByName(const v1::Op& op, const Record& record,
                                                      std::string_view path) {
  const std::string list = path == "." ? "layers" : absl::StrCat(path, ".layers");
  const Composite& stack = DefinitionOf(op).composite;
  const auto holds = [&](std::string_view name) {
    return !record.Under(absl::StrCat(list, ".0.", name)).empty();
  };
  ABSL_ASSIGN_OR_RETURN(const std::span<const Port> ports, stack.layer_ports(op, holds));
  std::vector<Binding> layers;
  for (std::string layer = list + ".0"; layers.empty() || !record.Under(layer).empty();
       layer = absl::StrCat(list, ".", layers.size())) {
    ABSL_ASSIGN_OR_RETURN(Binding weights, BindByName(ports, record, layer));
    for (const Port& port : ports) {
      if (port.optional || weights.contains(port.name)) continue;
      return absl::InvalidArgumentError(absl::StrCat(Quoted(layer), " lacks ", port.name));
    }
    layers.push_back(std::move(weights));
  }
  const int64_t stated = stack.layer_count(op).value_or(std::ssize(layers));
  if (stated == std::ssize(layers)) return layers;
  return absl::InvalidArgumentError(
      absl::StrCat("n_layers is ", stated, ", but ", Quoted(list), " holds ", layers.size()));
}

absl::StatusOr<std::vector<Binding>> BindLayers(const v1::Op& op, const Record& record,
                                                std::string_view path) {
  ABSL_RETURN_IF_ERROR(CheckBindable(op, record, path));
  if (!record.positional()) return BindLayersByName(op, record, path);
  const Composite& stack = DefinitionOf(op).composite;
  const int64_t count = stack.layer_count(op).value_or(0);
  if (count < 1) {
    return absl::InvalidArgumentError(
        "the record has no names, so n_layers must be given, above 0");
  }
  const auto holds_no_name = [](std::string_view /*name*/) { return false; };
  ABSL_ASSIGN_OR_RETURN(const std::span<const Port> ports, stack.layer_ports(op, holds_no_name));
  return BindByPosition(ports, count, record, path);
}

}  // namespace

absl::StatusOr<Binding> BindOp(const v1::Op& op, const Record& record, std::string_view path) {
  ABSL_ASSIGN_OR_RETURN(const OpDefinition* definition, FindOp(op));
  Ports ports;
  for (const Port& port : definition->ports(op)) {
    if (port.weight) ports.push_back(port);
  }
  absl::StatusOr<Binding> weights = BindPorts(op, ports, record, path);
  if (!weights.ok()) return About(OpName(op), weights.status());
  return weights;
}

absl::StatusOr<NamedTensors> FindWeights(const v1::Op& op, const Record& record,
                                         std::string_view path) {
  ABSL_ASSIGN_OR_RETURN(const Binding binding, BindOp(op, record, path));
  NamedTensors weights;
  for (const auto& [port, found] : binding) weights.Add(port, found->tensor);
  return weights;
}

absl::StatusOr<std::vector<Binding>> BindStack(const v1::Op& op, const Record& record,
                                               std::string_view path) {
  absl::StatusOr<std::vector<Binding>> layers = BindLayers(op, record, path);
  if (!layers.ok()) return About(OpName(op), layers.status());
  return layers;
}

}  // namespace kiln
