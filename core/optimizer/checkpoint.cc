#include "core/optimizer/checkpoint.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/record/builder.h"
#include "core/record/formats/burn_types.h"

namespace kiln::train {
namespace {

constexpr std::string_view kRankKey = "__rank";

// One parameter's part of an optimizer record.
struct Entry {
  uint64_t id;
  const RecordNode* state;
};

std::optional<Entry> AsEntry(const RecordNode& member, const Record& optimizer) {
  if (!HasTree(optimizer)) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi(member.key, &id) || member.Find(kRankKey) == nullptr) return std::nullopt;
    return Entry{id, &member};
  }
  const RecordNode* version = member.Find("V1");
  if (version == nullptr || version->children().size() != 1) return std::nullopt;
  return Entry{IdNumber(member.key), &version->children().front()};
}

absl::Status NotAdaGrad(const RecordNode& state) {
  constexpr std::pair<std::string_view, std::string_view> kTelltales[] = {
      {"moment_1", "Adam's, AdamW's or Lamb's"},
      {"velocity", "SGD's or Muon's"},
      {"square_avg", "RmsProp's"},
      {"exp_avg_diff", "Adan's"},
  };
  std::vector<std::string_view> fields;
  for (const RecordNode& part : state.children()) {
    if (part.key != kRankKey && part.children().empty()) fields.push_back(part.key);
    for (const RecordNode& field : part.children()) fields.push_back(field.key);
  }
  std::string_view whose = "another optimizer's";
  for (const auto& [field, name] : kTelltales) {
    if (std::ranges::count(fields, field) > 0) whose = name;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("it is ", whose, ", not AdaGrad's: its state has ", ListNames(fields),
                   ", where AdaGrad's has lr_decay with a time and a sum"));
}

absl::StatusOr<LrDecayState> ReadState(const RecordNode& state, const Record& optimizer) {
  const RecordNode* decay = state.Find("lr_decay");
  const RecordNode* time = decay == nullptr ? nullptr : decay->Find("time");
  const RecordNode* sum = decay == nullptr ? nullptr : decay->Find("sum");
  if (time == nullptr || sum == nullptr || sum->As<RecordNode::TensorIndex>() == nullptr) {
    return NotAdaGrad(state);
  }
  const auto* count = time->As<uint64_t>();
  if (count == nullptr || std::cmp_greater(*count, kMaxTime)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a time in it is not a whole number from 0 to ", kMaxTime));
  }
  return LrDecayState{static_cast<int64_t>(*count),
                      optimizer.tensors()[sum->As<RecordNode::TensorIndex>()->index].tensor};
}

RecordNode Holding(std::string key, RecordNode member) {
  RecordNode::Map map;
  map.members.push_back(std::move(member));
  return {std::move(key), std::move(map)};
}

absl::StatusOr<Record> MakeTree(RecordBuilder builder, std::span<const Parameter> parameters) {
  RecordNode::Map root;
  for (const Parameter& parameter : parameters) {
    if (!parameter.has_state) continue;
    const std::string rank = absl::StrCat("Rank", parameter.weight.spec().rank());
    RecordNode::Map fields;
    fields.members.push_back({"time", static_cast<uint64_t>(parameter.state.time)});
    fields.members.push_back({"sum", RecordNode::TensorIndex{builder.tensors().size()}});
    root.members.push_back(
        Holding(parameter.id, Holding("V1", Holding(rank, {"lr_decay", std::move(fields)}))));
    // The path is only for messages: a tree's writer goes by the keys.
    ABSL_RETURN_IF_ERROR(builder.Add({parameter.path, parameter.state.sum}));
  }
  return std::move(builder).Finish(std::move(root));
}

absl::StatusOr<Record> MakePack(RecordBuilder builder, std::span<const Parameter> parameters) {
  std::vector<RecordNode> scalars;
  for (const Parameter& parameter : parameters) {
    if (!parameter.has_state) continue;
    const uint64_t id = IdNumber(parameter.id.empty() ? parameter.path : parameter.id);
    ABSL_RETURN_IF_ERROR(
        builder.Add({absl::StrCat(id, ".lr_decay.sum"), parameter.state.sum, FormatId(id)}));
    scalars.push_back(
        {absl::StrCat(id, ".lr_decay.time"), static_cast<uint64_t>(parameter.state.time)});
    scalars.push_back({absl::StrCat(id, ".", kRankKey), uint64_t{parameter.weight.shape().size()}});
    builder.metadata().emplace_back(absl::StrCat(id), parameter.path);
  }
  return std::move(builder).FinishFromPaths(scalars);
}

}  // namespace

absl::Status ReadStates(const Record& optimizer, std::span<Parameter> parameters) {
  if (!HasTree(optimizer) && optimizer.format() != RecordFormat::kBurnpack) {
    return absl::InvalidArgumentError(
        absl::StrCat(Name(optimizer.format()),
                     " does not say whose state it holds; save the optimizer as .mpk or .bpk"));
  }
  if (optimizer.root().As<RecordNode::Map>() == nullptr) {
    return absl::InvalidArgumentError("it is not an optimizer's record: it has no parameter ids");
  }
  absl::flat_hash_map<uint64_t, Parameter*> by_id;
  absl::flat_hash_map<std::string_view, Parameter*> by_path;
  for (Parameter& parameter : parameters) {
    (parameter.id.empty() ? by_path[parameter.path] : by_id[IdNumber(parameter.id)]) = &parameter;
  }
  absl::flat_hash_map<std::string_view, std::string_view> paths;
  for (const auto& [key, text] : optimizer.metadata()) paths[key] = text;

  for (const RecordNode& member : optimizer.root().children()) {
    const std::optional<Entry> entry = AsEntry(member, optimizer);
    if (!entry) {
      return absl::InvalidArgumentError(absl::StrCat(
          "it is not an optimizer's record: ", Quoted(member.key), " is no parameter's state"));
    }
    ABSL_ASSIGN_OR_RETURN(LrDecayState state, ReadState(*entry->state, optimizer));
    const std::string_view path = paths[member.key];
    Parameter* parameter = by_id.contains(entry->id) ? by_id.at(entry->id) : by_path[path];
    if (parameter == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("it is another model's: it has state for the id ", Quoted(member.key),
                       path.empty() ? "" : absl::StrCat(", of ", Quoted(path)),
                       by_id.empty() ? ", but the model's record has no ids"
                                     : ", which no parameter of this model has"));
    }
    if (parameter->has_state) {
      return absl::InvalidArgumentError("it has two states for " + Quoted(parameter->path));
    }
    if (parameter->id.empty()) parameter->id = FormatId(entry->id);
    parameter->has_state = true;
    parameter->state = std::move(state);
  }
  return absl::OkStatus();
}

absl::StatusOr<Record> MakeOptimizerRecord(const Record& model,
                                           std::span<const Parameter> parameters) {
  RecordBuilder builder({.tensors = std::max(parameters.size(), RecordLimits().tensors)});
  if (!HasTree(model)) {
    builder.encoding().format = RecordFormat::kBurnpack;
    return MakePack(std::move(builder), parameters);
  }
  builder.encoding() = model.encoding();
  builder.metadata() = model.metadata();
  return MakeTree(std::move(builder), parameters);
}

}  // namespace kiln::train
