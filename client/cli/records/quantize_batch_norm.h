// `kiln quantize-batch-norm`: a float BatchNorm as the weights of quantized_batch_norm.
// Thread-safe.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/record/record.h"

namespace kiln {

struct QuantizedModule {
  // m, v, beta and gamma, each followed by its _min and _max, under the module's own path.
  std::vector<RecordTensor> weights;
  // The furthest that a result can be from the float module's, for an input within three standard
  // deviations of its channel's mean. Rounding the input and the result adds to it.
  double error = 0;
};

// The paths of the record's BatchNorm modules. Fails, saying what to do, if it can find none.
absl::StatusOr<std::vector<std::string>> FindBatchNorms(const Record& record);

// `type` is UINT8 or INT8. The op must then run with this `epsilon`, which must be positive, and
// with scale_after_normalization: gamma and beta make up for the rounding of v and m.
absl::StatusOr<QuantizedModule> QuantizeBatchNorm(const Record& record, std::string_view path,
                                                  float epsilon, DType type);

}  // namespace kiln
