#include "core/ops/attention/transformer_encoder.h"

#include "core/ops/definitions.h"

namespace kiln {

const OpDefinition kTransformerEncoder = {
    .ports = [](const v1::Op& /*op*/) -> Ports {
      return {{"x"},
              {.name = "mask_pad", .optional = true},
              {.name = "mask_keep", .optional = true},
              {.name = "mask_attn", .optional = true}};
    },
    .infer = [](const v1::Op& /*op*/, const NamedSpecs& /*tensors*/, const OpLimits& /*limits*/)
        -> absl::StatusOr<Outline> { return absl::InvalidArgumentError(kOnlyInManifests); },
    .prepare = nullptr,
};

}  // namespace kiln
