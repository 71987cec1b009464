// AdaGrad's state as Burn's optimizer records hold it. Thread-safe.
//
//   up to 0.21  {ID: {V1: {RankN: {lr_decay: {time, sum}}}}}, with the id as text
//   from 0.22   burnpack of ID.lr_decay.sum, ID.lr_decay.time and ID.__rank, with the id in
//               decimal; its metadata gives each id's path

#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "core/optimizer/parameters.h"
#include "core/record/record.h"

namespace kiln::train {

// Gives `parameters` the states in `optimizer`, whose tensors they then share. States are matched
// by id, or by path for a parameter that has no id. Shapes and values are left for the caller to
// check.
absl::Status ReadStates(const Record& optimizer, std::span<Parameter> parameters);

// The states of `parameters`, which belong to `model`, in the layout of the Burn version that reads
// `model`.
absl::StatusOr<Record> MakeOptimizerRecord(const Record& model,
                                           std::span<const Parameter> parameters);

}  // namespace kiln::train
