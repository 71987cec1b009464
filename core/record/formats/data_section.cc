#include "core/record/formats/data_section.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {

absl::Status DataSection::Describe(std::string_view path, BurnType type, std::span<Field> fields,
                                   std::string id) {
  ABSL_RETURN_IF_ERROR(CheckTensorCount(extents_.size() + 1, builder_.limits()));
  ABSL_ASSIGN_OR_RETURN(const Sizes shape, GetSizes(fields, "shape"));
  ABSL_ASSIGN_OR_RETURN(const Sizes offsets, GetSizes(fields, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    return absl::InvalidArgumentError("its data_offsets must be a start and an end, in that order");
  }
  const uint64_t bytes = offsets[1] - offsets[0];
  ABSL_ASSIGN_OR_RETURN(TensorSpec spec, builder_.CheckSpec(type.stored(), shape, bytes));
  extents_.push_back(
      {std::string(path), std::move(id), type, std::move(spec.shape), offsets[0], offsets[1]});
  size_ = std::max(size_, offsets[1]);
  tensor_bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status DataSection::AddTensors(const Bytes& data) {
  std::vector<Extent*> order;
  order.reserve(extents_.size());
  for (Extent& extent : extents_) order.push_back(&extent);
  std::ranges::stable_sort(order, {}, [](const Extent* e) { return std::pair(e->start, e->end); });

  const Extent* previous = nullptr;
  for (const Extent* extent : order) {
    std::string cause;
    if (extent->end > data.size) {
      cause = absl::StrCat("its data ends at offset ", extent->end, ", past the end of the file's ",
                           data.size, " bytes of data; the file may be truncated");
    } else if (extent->start == extent->end) {
      continue;
    } else if (previous != nullptr && extent->start < previous->end) {
      cause = absl::StrCat("its data overlaps that of ", Quoted(previous->path));
    }
    if (!cause.empty()) return AboutTensor(extent->path, absl::InvalidArgumentError(cause));
    previous = extent;
  }
  if (data.size > size_) {
    return absl::InvalidArgumentError(
        absl::StrCat(data.size - size_, " bytes follow the end of the last tensor"));
  }

  builder_.Reserve(order.size());
  for (Extent* extent : order) {
    RecordTensor entry =
        StoredTensor(std::move(extent->path), extent->type, std::move(extent->shape),
                     Buffer(data.data, data.data.get() + extent->start));
    entry.id = std::move(extent->id);
    ABSL_RETURN_IF_ERROR(builder_.Add(std::move(entry)));
  }
  extents_.clear();
  return absl::OkStatus();
}

absl::Status CheckHeaderSize(uint64_t size) {
  constexpr uint64_t kMaxHeaderBytes = 100 << 20;  // Burn and safetensors stop about here too.
  if (size <= kMaxHeaderBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("its header has ", size, " bytes, and may have at most ", kMaxHeaderBytes));
}

absl::StatusOr<std::string_view> GetHeader(const Bytes& content, size_t start, uint64_t size) {
  if (size > content.size - start) {
    return absl::InvalidArgumentError(
        absl::StrCat("its header of ", size, " bytes runs past the end of the file, which has ",
                     content.size, "; the file may be truncated"));
  }
  ABSL_RETURN_IF_ERROR(CheckHeaderSize(size));
  return content.view().substr(start, size);
}

}  // namespace kiln
