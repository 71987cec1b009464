// The smallest model whose answer shows which weights it has: a layer norm that, for x = [-1, 1],
// gives [beta - 1, beta + 1].

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/record/write.h"
#include "tests/support/ops.h"
#include "tests/support/records.h"
#include "tests/support/status.h"

namespace kiln::test {

inline constexpr std::string_view kNormManifest = R"(format: 1
record: "model.safetensors"
input { name: "x" dtype: FP32 shape: [-1, -1] }
output { name: "y" }
node { weights: "norm" op { layer_norm { epsilon: 0 } } }
)";

// An FP32 vector.
inline Tensor Filled(double value, int64_t size = 2) {
  return MakeTensor(DType::kFp32, {size}, std::vector<double>(size, value));
}

inline Record NormRecord(double beta, int64_t width = 2) {
  return Must(MakeRecord({{"norm.gamma", Filled(1, width)}, {"norm.beta", Filled(beta, width)}}));
}

// The content of its model.safetensors.
inline std::string NormFile(double beta, int64_t width = 2) {
  return Must(SerializeRecord(NormRecord(beta, width), {}));
}

}  // namespace kiln::test
