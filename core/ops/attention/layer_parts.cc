#include "core/ops/attention/layer_parts.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"

namespace kiln::dense {

absl::StatusOr<int> LayerParts::Add(std::string_view part, const v1::Op& op,
                                    const Named<int>& inputs,
                                    const Named<PartWeight>& weights) const {
  return whole_.add(absl::StrCat(path_, part), op, inputs, weights);
}

absl::StatusOr<int> LayerParts::Linear(std::string_view part, int input) const {
  Named<PartWeight> weights;
  for (const std::string_view port : {"weight", "bias"}) Take(part, port, port, weights);
  return Linear(part, input, weights);
}

absl::StatusOr<int> LayerParts::Norm(std::string_view part, const v1::Op& op, int input) const {
  Named<PartWeight> weights;
  for (const std::string_view name : {"gamma", "weight"}) Take(part, name, "gamma", weights);
  for (const std::string_view name : {"beta", "bias"}) Take(part, name, "beta", weights);
  return Add(part, op, {{"x", input}}, weights);
}

absl::StatusOr<int> LayerParts::Sum(std::string_view part, int x, int other) const {
  v1::Op op;
  op.mutable_add();
  return Add(part, op, {{"x", x}, {"other", other}});
}

absl::StatusOr<int> LayerParts::Attention(const std::string& prefix, const v1::Op& op, int query,
                                          int key, int value) const {
  Named<int> inputs = {{"query", query}, {"key", key}, {"value", value}};
  for (int index = 0; index < 3; ++index) {
    auto& [name, input] = inputs[index];
    ABSL_ASSIGN_OR_RETURN(input, Project(prefix, name, index, input));
  }
  for (const auto& [port, mask] : whole_.inputs) {
    if (port.starts_with("mask_")) inputs.Add(port, mask);
  }
  ABSL_ASSIGN_OR_RETURN(const int mixed, Add(prefix + "attention", op, inputs));
  return Linear(prefix + (Has(prefix + "out_proj.weight") ? "out_proj" : "output"), mixed);
}

void LayerParts::Take(std::string_view part, std::string_view name, std::string_view port,
                      Named<PartWeight>& weights) const {
  std::string weight = absl::StrCat(part, ".", name);
  if (Has(weight)) weights.Add(port, {layer_, std::move(weight)});
}

absl::StatusOr<int> LayerParts::Linear(std::string_view part, int input,
                                       const Named<PartWeight>& weights) const {
  v1::Op op;
  op.mutable_linear()->set_layout(layout_);
  return Add(part, op, {{"x", input}}, weights);
}

absl::StatusOr<int> LayerParts::Project(const std::string& prefix, std::string_view name, int index,
                                        int input) const {
  const std::string part = absl::StrCat(prefix, name);
  if (!Has(prefix + "in_proj_weight")) return Linear(part, input);
  // PyTorch keeps the three in one tensor.
  Named<PartWeight> weights;
  for (const std::string_view port : {"weight", "bias"}) {
    const std::string all = absl::StrCat(prefix, "in_proj_", port);
    if (!Has(all)) continue;
    const TensorSpec& spec = whole_.layers[layer_].at(all);
    if (spec.rank() == 0 || spec.shape[0] % 3 != 0) {
      return Invalid(path_, all, " is ", spec, ", which does not divide into query, key and value");
    }
    weights.Add(port, {layer_, all, index, 3});
  }
  return Linear(part, input, weights);
}

}  // namespace kiln::dense
