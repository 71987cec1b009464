#include "core/graph/names.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"

namespace kiln {
namespace {

// In order, so that the same manifest always gives the same error.
std::map<std::string_view, std::string_view> WiringOf(const v1::Manifest::Node& node) {
  return {node.inputs().begin(), node.inputs().end()};
}

// "NAME" and "OUTPUT", which may be empty.
std::pair<std::string_view, std::string_view> SplitReference(std::string_view reference) {
  return absl::StrSplit(reference, absl::MaxSplits(':', 1));
}

}  // namespace

absl::Status Scope::AddName(std::string_view name, size_t group) {
  if (name.empty() || absl::StrContains(name, ':') || Printable(name) != name) {
    return absl::InvalidArgumentError("it needs a name, of printable UTF-8 with no colon");
  }
  if (!names_.emplace(name, group).second) {
    return absl::InvalidArgumentError("an earlier input or node has this name");
  }
  return absl::OkStatus();
}

absl::Status Scope::AddInput(std::string_view name, int value) {
  groups_.front().Add(name, value);
  origins_[value] = {0, name};
  return AddName(name, 0);
}

absl::Status Scope::Declare(int node) {
  const std::string& name = manifest_.node(node).name();
  return name.empty() ? absl::OkStatus() : AddName(name, node + 1);
}

void Scope::Define(int node, Wires outputs) {
  const size_t group = node + 1;
  for (const auto& [name, value] : outputs) origins_[value] = {group, name};
  groups_[group] = std::move(outputs);
}

absl::StatusOr<size_t> Scope::FindGroup(std::string_view name) const {
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  std::vector<std::string_view> names;
  names.reserve(names_.size());
  for (const auto& entry : names_) names.push_back(entry.first);
  std::ranges::sort(names);
  return absl::InvalidArgumentError(absl::StrCat("no input or node is named ", Quoted(name),
                                                 "; there are ", ListNames(Nearest(name, names))));
}

absl::StatusOr<std::vector<int>> Scope::Sources(int node, const Ports& ports) const {
  const auto wiring = WiringOf(manifest_.node(node));
  std::vector<int> sources;
  if (node > 0 && HasMainInput(ports) && !wiring.contains(ports.front().name)) {
    sources.push_back(node - 1);
  }
  for (const auto& [port, reference] : wiring) {
    ABSL_ASSIGN_OR_RETURN(const size_t group, FindGroup(SplitReference(reference).first));
    if (group > 0) sources.push_back(static_cast<int>(group) - 1);
  }
  return sources;
}

absl::StatusOr<int> Scope::Find(std::string_view reference) const {
  const auto [name, output] = SplitReference(reference);
  ABSL_ASSIGN_OR_RETURN(const size_t group, FindGroup(name));
  const Wires values = group == 0 ? Wires{{name, groups_[0].at(name)}} : groups_[group];
  if (output.empty()) return values[0].value;
  if (values.contains(output)) return values.at(output);
  return absl::InvalidArgumentError(absl::StrCat(Quoted(name), " has no output ", Quoted(output),
                                                 "; it has ", ListNames(values.names())));
}

std::optional<int> Scope::Companion(int value, std::string_view suffix) const {
  const Origin& origin = origins_.at(value);
  const int* found = groups_[origin.group].Find(absl::StrCat(origin.name, suffix));
  return found == nullptr ? std::nullopt : std::optional(*found);
}

absl::StatusOr<Wires> Scope::Wire(int node, const Ports& ports) const {
  Wires inputs;
  for (const auto& [port, reference] : WiringOf(manifest_.node(node))) {
    ABSL_ASSIGN_OR_RETURN(const int value, Find(reference));
    inputs.Add(port, value);
  }
  const std::string_view first = ports.front().name;
  if (HasMainInput(ports) && !inputs.contains(first)) inputs.Add(first, groups_[node][0].value);
  for (const Port& port : ports) {
    if (inputs.contains(port.name)) continue;
    for (const std::string_view suffix : {"_min", "_max"}) {
      if (!port.name.ends_with(suffix)) continue;
      const int* ranged = inputs.Find(port.name.substr(0, port.name.size() - suffix.size()));
      if (ranged == nullptr) continue;
      if (const auto bound = Companion(*ranged, suffix)) inputs.Add(port.name, *bound);
    }
  }
  return inputs;
}

}  // namespace kiln
