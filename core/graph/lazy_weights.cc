#include "core/graph/lazy_weights.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/tensor/convert.h"

namespace kiln {

Weight WeightOf(const Tensor& tensor, std::string key) {
  return {tensor.spec(), std::move(key), [tensor] { return tensor; }};
}

Weight Part(const Weight& whole, int64_t index, int64_t parts) {
  TensorSpec spec = whole.spec;
  spec.shape[0] /= parts;
  return {spec, absl::StrCat("part(", whole.key, ",", index, ",", parts, ")"),
          [=] { return Tensor::CopyOf(spec, whole.make().bytes().data() + index * spec.bytes()); }};
}

Weight Zeros(int64_t size) {
  const TensorSpec spec{DType::kFp32, {size}};
  return {spec, absl::StrCat("zeros(", size, ")"), [spec] {
            Tensor zeros = Tensor::Allocate(spec);
            std::ranges::fill(zeros.mutable_values<float>(), 0.0F);
            return zeros;
          }};
}

Weight Joined(std::span<const Weight> parts, int axis) {
  TensorSpec spec = parts[0].spec;
  const auto is_alike = [&](const Weight& part) { return part.spec.dtype == spec.dtype; };
  if (!std::ranges::all_of(parts, is_alike)) spec.dtype = DType::kFp32;
  for (const Weight& part : parts.subspan(1)) spec.shape[axis] += part.spec.shape[axis];
  std::string key = absl::StrCat("join(", axis);
  for (const Weight& part : parts) absl::StrAppend(&key, ",", part.key);
  return {spec, key + ")", [spec, axis, parts = std::vector(parts.begin(), parts.end())] {
            Tensor joined = Tensor::Allocate(spec);
            if (joined.elements() == 0) return joined;
            const int64_t rows = axis == 0 ? 1 : spec.shape[0];
            const size_t pitch = spec.bytes() / rows;
            std::byte* column = joined.buffer().get();
            for (const Weight& lazy : parts) {
              const Tensor part = Convert(lazy.make(), spec.dtype);
              const size_t width = part.spec().bytes() / rows;
              for (int64_t row = 0; row < rows; ++row) {
                std::copy_n(part.buffer().get() + row * width, width, column + row * pitch);
              }
              column += width;
            }
            return joined;
          }};
}

Weight WithChannelsLast(const Weight& weight, int rank) {
  TensorSpec spec = weight.spec;
  spec.shape.insert(spec.shape.begin(), rank - spec.rank(), 1);
  std::rotate(spec.shape.begin() + 1, spec.shape.begin() + 2, spec.shape.end());
  return {spec, absl::StrCat("last(", weight.key, ",", rank, ")"), [=] {
            const Tensor first = weight.make();
            Tensor last = Tensor::Allocate(spec);
            if (last.elements() == 0) return last;
            const size_t size = ElementSize(spec.dtype);
            const int64_t channels = spec.shape.back();
            const int64_t sample = spec.elements() / spec.shape[0];
            const int64_t plane = sample / channels;
            for (int64_t to = 0; to < spec.elements(); ++to) {
              const int64_t from =
                  to / sample * sample + to % channels * plane + to % sample / channels;
              std::copy_n(first.bytes().data() + from * size, size,
                          last.mutable_bytes().data() + to * size);
            }
            return last;
          }};
}

}  // namespace kiln
