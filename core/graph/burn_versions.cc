#include "core/graph/burn_versions.h"

#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/graph/binding.h"
#include "core/ops/registry.h"
#include "core/record/formats/burn_types.h"
#include "kiln/v1/manifest.pb.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

BurnRelease ReleaseOf(const Record& record) {
  const std::string version = record.burn_version();
  BurnRelease release = {BurnMinorVersion(record)};
  constexpr std::string_view kPre = "-pre.";
  const size_t suffix = version.find(kPre);
  if (int pre = 0;
      suffix != std::string::npos && absl::SimpleAtoi(version.substr(suffix + kPre.size()), &pre)) {
    release.pre = pre;
  }
  return release;
}

}  // namespace

void AdoptBurnFormula(const Record& record, v1::Op& op) {
  if (const auto adopt = DefinitionOf(op).burn.adopt_formula) adopt(ReleaseOf(record), op);
}

void AdoptStatedFormula(const v1::Manifest& manifest, std::string_view path, v1::Op& op) {
  const auto copy = DefinitionOf(op).burn.copy_formula;
  if (copy == nullptr) return;
  for (const v1::Manifest::Node& node : manifest.node()) {
    const bool covers = DefinitionOf(node.op()).composite.is_stack()
                            ? node.weights() == "." || path.starts_with(node.weights() + ".")
                            : node.weights() == path && node.op().kind_case() == op.kind_case();
    if (covers) copy(node.op(), op);
  }
}

std::optional<Warning> FindChangedDefault(const Record& record, const v1::Op& op,
                                          std::string_view path) {
  const auto find = DefinitionOf(op).burn.changed_default;
  if (find == nullptr) return std::nullopt;
  const BurnRelease release = ReleaseOf(record);
  const std::optional<ChangedDefault> changed = find(release, op, [&] {
    // Whoever binds the op reports what is wrong with its weights.
    const absl::StatusOr<Binding> weights = BindOp(op, record, path);
    return weights.ok() && weights->contains("weight") ? weights->at("weight")->tensor.shape()
                                                       : Shape();
  });
  if (!changed) return std::nullopt;
  return Warning{"old_record",
                 absl::StrCat(OpName(op), ": the record is from Burn 0.", release.minor,
                              ", and before 0.", changed->since.minor, " Burn ", changed->before)};
}

}  // namespace kiln
