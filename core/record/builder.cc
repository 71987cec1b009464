#include "core/record/builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

absl::Status OverLimit(std::string_view what, std::string_view flag, size_t value) {
  return absl::ResourceExhaustedError(absl::StrCat(what, ", but ", flag, " is ", value));
}

size_t TreeBytes(const RecordNode& node) {
  size_t bytes = sizeof node + node.key.size();
  if (const auto* text = node.As<std::string>()) bytes += text->size();
  for (const RecordNode& child : node.children()) bytes += TreeBytes(child);
  return bytes;
}

// Grows a tree from dotted paths. A Map's position among its siblings is that of its first leaf.
class PathTree {
 public:
  explicit PathTree(const RecordLimits& limits) : limits_(limits) {}

  // `path` must outlive the tree.
  absl::Status Add(std::string_view path, RecordNode::Value leaf) {
    RecordNode::Map* parent = &root_;
    size_t start = 0;
    size_t depth = 1;
    for (size_t dot; (dot = path.find('.', start)) != std::string_view::npos; start = dot + 1) {
      ABSL_RETURN_IF_ERROR(CheckNesting(++depth, limits_));
      const auto [place, is_new] = places_.try_emplace(path.substr(0, dot), parent->members.size());
      if (is_new) {
        ABSL_RETURN_IF_ERROR(CheckNodeCount(places_.size(), limits_));
        parent->members.push_back(
            {std::string(path.substr(start, dot - start)), RecordNode::Map{}});
      }
      parent = &std::get<RecordNode::Map>(parent->members[place->second].value);
    }
    parent->members.push_back({std::string(path.substr(start)), std::move(leaf)});
    return absl::OkStatus();
  }

  RecordNode::Map Take() && { return std::move(root_); }

 private:
  const RecordLimits& limits_;
  RecordNode::Map root_;
  absl::flat_hash_map<std::string_view, size_t> places_;  // Of each Map, among its siblings.
};

}  // namespace

absl::Status CheckRecordBytes(size_t bytes, const RecordLimits& limits) {
  if (bytes <= limits.bytes) return absl::OkStatus();
  return OverLimit(absl::StrCat("the record takes at least ", bytes, " bytes"), "--max-model-bytes",
                   limits.bytes);
}

absl::Status CheckTensorCount(size_t tensors, const RecordLimits& limits) {
  if (tensors <= limits.tensors) return absl::OkStatus();
  return OverLimit(absl::StrCat("the record has at least ", tensors, " tensors"),
                   "--max-record-tensors", limits.tensors);
}

absl::Status CheckNesting(size_t depth, const RecordLimits& limits) {
  if (std::cmp_less_equal(depth, limits.nesting)) return absl::OkStatus();
  return OverLimit(absl::StrCat("the nesting is at least ", depth, " levels deep"),
                   "--max-record-nesting", limits.nesting);
}

absl::Status CheckNodeCount(size_t nodes, const RecordLimits& limits) {
  // A Conv2d without a bias, the extreme among Burn's layers, has 14 nodes to its one tensor.
  constexpr size_t kNodesToATensor = 16;
  constexpr size_t kAlwaysAllowed = 1 << 16;
  if (nodes <= kAlwaysAllowed || nodes / kNodesToATensor <= limits.tensors) return absl::OkStatus();
  return OverLimit(absl::StrCat("the record has at least ", nodes, " fields, and each ",
                                kNodesToATensor, " count as a tensor"),
                   "--max-record-tensors", limits.tensors);
}

absl::Status CheckPathLength(std::string_view path) {
  if (path.size() <= kMaxPathBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a path has ", path.size(), " bytes, and may have at most ", kMaxPathBytes));
}

absl::Status AboutTensor(std::string_view path, const absl::Status& status) {
  return status.ok() ? status : About(absl::StrCat("tensor ", Quoted(path)), status);
}

absl::StatusOr<TensorSpec> RecordBuilder::CheckSpec(DType dtype,
                                                    std::span<const uint64_t> shape) const {
  if (std::cmp_greater(shape.size(), limits_.rank)) {
    return OverLimit(absl::StrCat("its rank is ", shape.size()), "--max-rank", limits_.rank);
  }
  TensorSpec spec{dtype};
  for (const uint64_t size : shape) {
    if (!std::in_range<int64_t>(size)) {
      return absl::InvalidArgumentError(absl::StrCat("the size ", size, " of its shape overflows"));
    }
    spec.shape.push_back(static_cast<int64_t>(size));
  }
  ABSL_RETURN_IF_ERROR(spec.CheckedBytes().status());
  return spec;
}

absl::StatusOr<TensorSpec> RecordBuilder::CheckSpec(DType dtype, std::span<const uint64_t> shape,
                                                    uint64_t bytes) const {
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, CheckSpec(dtype, shape));
  if (spec.bytes() == bytes) return spec;
  return absl::InvalidArgumentError(absl::StrCat("its type and shape, ", spec, ", take ",
                                                 spec.bytes(), " bytes, but it has ", bytes));
}

absl::Status RecordBuilder::Add(RecordTensor entry) {
  ABSL_RETURN_IF_ERROR(CheckTensorCount(record_.tensors_.size() + 1, limits_));
  ABSL_RETURN_IF_ERROR(CheckPathLength(entry.path));
  tensor_bytes_ += entry.tensor.spec().bytes();
  ABSL_RETURN_IF_ERROR(CheckRecordBytes(tensor_bytes_, limits_));
  record_.tensors_.push_back(std::move(entry));
  return absl::OkStatus();
}

absl::StatusOr<Record> RecordBuilder::Finish(RecordNode::Value root) && {
  record_.root_.value = std::move(root);
  record_.bytes_ = TreeBytes(record_.root_);
  record_.by_path_.reserve(record_.tensors_.size());
  for (const RecordTensor& entry : record_.tensors_) {
    record_.by_path_.push_back(&entry);
    record_.bytes_ += sizeof entry + entry.path.size() + entry.tensor.spec().bytes();
  }
  for (const auto& [key, text] : record_.metadata_) record_.bytes_ += key.size() + text.size();

  // A merge sort, since paths in file order come in long sorted runs.
  std::ranges::stable_sort(record_.by_path_, {}, &RecordTensor::path);
  const auto twice = std::ranges::adjacent_find(record_.by_path_, {}, &RecordTensor::path);
  if (twice != record_.by_path_.end()) {
    return AboutTensor((*twice)->path, absl::InvalidArgumentError("its path is a duplicate"));
  }
  return std::move(record_);
}

absl::StatusOr<Record> RecordBuilder::FinishFromPaths(std::span<const RecordNode> scalars) && {
  PathTree tree(limits_);
  for (size_t i = 0; i < record_.tensors_.size(); ++i) {
    const std::string& path = record_.tensors_[i].path;
    ABSL_RETURN_IF_ERROR(AboutTensor(path, tree.Add(path, RecordNode::TensorIndex{i})));
  }
  for (const RecordNode& scalar : scalars) ABSL_RETURN_IF_ERROR(tree.Add(scalar.key, scalar.value));
  return std::move(*this).Finish(std::move(tree).Take());
}

}  // namespace kiln
