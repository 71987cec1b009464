// Which row of a table of relative positions serves a query and a key. Thread-safe.

#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kiln/v1/dense_ops.pb.h"

namespace kiln::dense {

// Checks that `relative` suits a table of so many `rows`, which may be unknown.
absl::Status CheckBuckets(const v1::Attention::Relative& relative, int64_t rows);

// `distance` is the query's position minus the key's.
int64_t RowAtDistance(const v1::Attention::Relative& relative, int64_t rows, int64_t distance);

}  // namespace kiln::dense
