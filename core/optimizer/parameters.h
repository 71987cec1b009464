// The tensors of a record that an optimizer may update, and what AdaGrad keeps for each.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/optimizer/arithmetic.h"
#include "core/record/record.h"

namespace kiln::train {

struct LrDecayState {
  int64_t time = 0;
  Tensor sum;
};

// The largest `time`. A double holds every integer up to this, and further steps cannot overflow.
inline constexpr int64_t kMaxTime = int64_t{1} << 53;

struct Parameter {
  std::string path;
  // The id in the record, or else the one that a checkpoint gave it, or else empty.
  std::string id;
  // If the parameter is tuned, this and `state.sum` are FP32 and share no buffer.
  Tensor weight;
  bool tuned = false;
  // Whether a checkpoint holds `state`. If not, a tuned parameter's state is all zero.
  bool has_state = false;
  LrDecayState state = {};
  // Of the weight and the sum, if it is tuned.
  Peaks peaks = {};
};

// Whether the tensor at `path` is a batch norm's running_mean or running_var.
bool IsRunningStatistic(std::string_view path);

// In the record's order, sharing its tensors. Of tensors that share an id, only the first is a
// parameter, since Burn updates only the first.
std::vector<Parameter> ListParameters(const Record& record);

// Why the tensor at `path`, if there is one, is not among `parameters`, which are the record's.
absl::Status NotAParameter(std::string_view path, const Record& record,
                           std::span<const Parameter> parameters);

// For each of `paths`, whether it matches one of `patterns`, in which * stands for any text. With
// no patterns, all do. Fails if a pattern matches nothing.
absl::StatusOr<std::vector<bool>> Match(const std::vector<std::string_view>& patterns,
                                        const std::vector<std::string_view>& paths);

}  // namespace kiln::train
