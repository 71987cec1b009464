#include "core/ops/dnnl/precision.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/attributes.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"

namespace kiln {

absl::StatusOr<DType> ApplyPrecision(v1::DataType precision, Graph& graph,
                                     std::vector<Warning>& warnings) {
  const DType wanted = DTypeFromNumber(precision).value_or(DType::kFp32);
  if (!v1::DataType_IsValid(precision) ||
      (wanted != DType::kFp32 && wanted != DType::kBf16 && wanted != DType::kInt8)) {
    return absl::InvalidArgumentError("precision must be FP32, BF16 or INT8");
  }
  std::vector<DType> asked;
  const auto effective = [&](DType dtype) {
    if (std::ranges::count(asked, dtype) == 0) {
      asked.push_back(dtype);
      if (auto warning = PrecisionWarning(dtype)) warnings.push_back(*std::move(warning));
    }
    return EffectivePrecision(dtype);
  };
  const DType general = effective(wanted);
  for (Node& node : graph.nodes) {
    if (!IsLayer(node.op)) continue;
    const std::optional<DType> own = DTypeFromNumber(FusionOf(node.op).precision());
    const bool takes_int8 = DefinitionOf(node.op).rewrites.takes_int8;
    if (!own && (general == DType::kFp32 || (general == DType::kInt8 && !takes_int8))) {
      continue;
    }
    const DType chosen = own ? effective(*own) : general;
    MutableFusion(node.op).set_precision(static_cast<v1::DataType>(chosen));
    node.notes.push_back(absl::StrCat("in ", chosen));
  }
  return general;
}

}  // namespace kiln
