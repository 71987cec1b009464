#include "core/model/scope.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/tensor/text.h"

namespace kiln {

absl::Status Scope::AddName(std::string_view name, const Plan::Values& values) {
  if (name.empty() || absl::StrContains(name, ':') || Printable(name) != name) {
    return absl::InvalidArgumentError("it needs a name, of printable UTF-8 with no colon");
  }
  if (!names_.emplace(name, values).second) {
    return absl::InvalidArgumentError("an earlier input or node has this name");
  }
  return absl::OkStatus();
}

absl::Status Scope::AddInput(std::string_view name, Plan::Value value) {
  groups_.front().Add(name, value);
  origins_.push_back({0, name});
  return AddName(name, {{name, value}});
}

absl::Status Scope::AddNode(std::string_view name, Plan::Values outputs) {
  for (const auto& output : outputs) origins_.push_back({groups_.size(), output.name});
  groups_.push_back(std::move(outputs));
  return name.empty() ? absl::OkStatus() : AddName(name, groups_.back());
}

absl::StatusOr<Plan::Value> Scope::Find(std::string_view reference) const {
  const auto [name, output] = std::pair<std::string_view, std::string_view>(
      absl::StrSplit(reference, absl::MaxSplits(':', 1)));
  const auto found = names_.find(name);
  if (found == names_.end()) {
    std::vector<std::string_view> names;
    for (const auto& entry : names_) names.push_back(entry.first);
    std::ranges::sort(names);
    return absl::InvalidArgumentError(absl::StrCat("no input or earlier node is named ",
                                                   Quoted(name), "; there are ", ListNames(names)));
  }
  const Plan::Values& values = found->second;
  if (output.empty()) return values[0].value;
  if (values.contains(output)) return values.at(output);
  return absl::InvalidArgumentError(absl::StrCat(Quoted(name), " has no output ", Quoted(output),
                                                 "; it has ", ListNames(values.names())));
}

Plan::Value Scope::Previous() const { return groups_.back()[0].value; }

std::optional<Plan::Value> Scope::Companion(Plan::Value value, std::string_view suffix) const {
  const Origin& origin = origins_[value];
  const Plan::Value* found = groups_[origin.group].Find(absl::StrCat(origin.name, suffix));
  return found == nullptr ? std::nullopt : std::optional(*found);
}

absl::StatusOr<Plan::Values> Scope::Wire(const v1::Manifest::Node& node,
                                         const Module& module) const {
  Plan::Values inputs;
  // In order, so that the same manifest always gives the same error.
  for (const auto& [port, reference] :
       std::map<std::string_view, std::string_view>(node.inputs().begin(), node.inputs().end())) {
    ABSL_ASSIGN_OR_RETURN(const Plan::Value value, Find(reference));
    inputs.Add(port, value);
  }
  const std::string_view first = module.ports().front().name;
  if (!inputs.contains(first)) inputs.Add(first, Previous());
  for (const Port& port : module.ports()) {
    if (inputs.contains(port.name)) continue;
    for (const std::string_view suffix : {"_min", "_max"}) {
      if (!port.name.ends_with(suffix)) continue;
      const Plan::Value* ranged =
          inputs.Find(port.name.substr(0, port.name.size() - suffix.size()));
      if (ranged == nullptr) continue;
      if (const auto bound = Companion(*ranged, suffix)) inputs.Add(port.name, *bound);
    }
  }
  return inputs;
}

}  // namespace kiln
