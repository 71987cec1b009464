// The weights of an Lstm or a BiLstm, under Burn's names or PyTorch's.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/ops/op.h"

namespace kiln::dense {

struct LstmForm {
  int directions;
  bool bias;
  // Whether matrices are [out, in], and may have PyTorch's names.
  bool pytorch;
};

struct LstmSizes {
  int64_t inputs;
  int64_t units;
};

void AddLstmPorts(const LstmForm& form, Ports& ports);

// Either size may be unknown, but is not 0.
absl::StatusOr<LstmSizes> CheckLstmWeights(const LstmForm& form, const NamedSpecs& tensors);

// FP32, with the gates in panels as LstmStep has them, and the directions one after the other.
struct LstmWeights {
  Tensor input;   // [directions * panels * kPanel, inputs].
  Tensor bias;    // [directions * panels * kPanel]: the sum of both transforms'.
  Tensor hidden;  // [directions, panels, units, kPanel].
};

// For weights that CheckLstmWeights() has accepted.
LstmWeights ArrangeLstmWeights(const LstmForm& form, const NamedTensors& weights);

}  // namespace kiln::dense
