// Collects what a reader finds into a Record, and holds every reader to the same limits.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/record/record.h"

namespace kiln {

// Each tensor holds its whole path, so without a bound a small file could fill the memory.
inline constexpr size_t kMaxPathBytes = 1024;

absl::Status CheckRecordBytes(size_t bytes, const RecordLimits& limits);
absl::Status CheckTensorCount(size_t tensors, const RecordLimits& limits);
absl::Status CheckNesting(size_t depth, const RecordLimits& limits);
// Nodes that are not tensors cost memory too, so the limit on tensors also bounds them.
absl::Status CheckNodeCount(size_t nodes, const RecordLimits& limits);
absl::Status CheckPathLength(std::string_view path);

// `status`, with the tensor at `path` named in its message.
absl::Status AboutTensor(std::string_view path, const absl::Status& status);

// Not thread-safe.
class RecordBuilder {
 public:
  explicit RecordBuilder(const RecordLimits& limits) : limits_(limits) {}

  const RecordLimits& limits() const { return limits_; }
  RecordEncoding& encoding() { return record_.encoding_; }
  RecordMetadata& metadata() { return record_.metadata_; }
  std::span<RecordTensor> tensors() { return record_.tensors_; }

  // The spec that a file states, if it is within the limits and its size does not overflow.
  absl::StatusOr<TensorSpec> CheckSpec(DType dtype, std::span<const uint64_t> shape) const;

  // As CheckSpec(), for a tensor of which the file holds `bytes`.
  absl::StatusOr<TensorSpec> CheckSpec(DType dtype, std::span<const uint64_t> shape,
                                       uint64_t bytes) const;

  void Reserve(size_t tensors) { record_.tensors_.reserve(tensors); }
  absl::Status Add(RecordTensor entry);

  // Both refuse two tensors with one path.
  absl::StatusOr<Record> Finish(RecordNode::Value root) &&;
  // Grows the tree from the tensors' paths, and from `scalars`, whose keys are paths too.
  absl::StatusOr<Record> FinishFromPaths(std::span<const RecordNode> scalars = {}) &&;

 private:
  RecordLimits limits_;
  Record record_;
  size_t tensor_bytes_ = 0;
};

}  // namespace kiln
