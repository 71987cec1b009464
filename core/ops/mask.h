// Masks: tensors of BOOL or any integer type, whose elements are true unless they are 0.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/tensor/named.h"

namespace kiln {

inline bool IsPaddingMask(std::string_view port) {
  return port == "mask_pad" || port == "mask_keep";
}

// Checks the type and shape of the mask called `name`. Succeeds if `tensors` has no such mask. Both
// the mask's shape and `shape` may have unknown sizes.
inline absl::Status CheckMask(const NamedSpecs& tensors, std::string_view name,
                              const Shape& shape) {
  const TensorSpec* mask = tensors.Find(name);
  if (mask == nullptr) return absl::OkStatus();
  if (!IsFloat(mask->dtype) && std::ranges::equal(mask->shape, shape, SizesMatch)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      name, " is ", *mask, ", but must be BOOL or integers, of shape ", FormatShape(shape)));
}

// Sets hidden[i] to 1 where the truth of element `offset + i` of `mask` equals `value`. Leaves the
// rest of `hidden` unchanged.
inline void HideWhere(const Tensor& mask, bool value, int64_t offset, std::span<uint8_t> hidden) {
  const auto hide = [&](const auto elements) {
    for (size_t i = 0; i < hidden.size(); ++i) hidden[i] |= (elements[offset + i] != 0) == value;
  };
  switch (ElementSize(mask.dtype())) {
    case 1:
      return hide(mask.values<uint8_t>());
    case 2:
      return hide(mask.values<uint16_t>());
    case 4:
      return hide(mask.values<uint32_t>());
    default:
      return hide(mask.values<uint64_t>());
  }
}

// Fills `hidden` with 1 where `mask_pad` is true or `mask_keep` is false, from element `offset` on,
// and with 0 elsewhere. `inputs` may lack either mask, or both.
inline void ReadPadding(const NamedTensors& inputs, int64_t offset, std::span<uint8_t> hidden) {
  std::ranges::fill(hidden, 0);
  if (const Tensor* pad = inputs.Find("mask_pad")) HideWhere(*pad, true, offset, hidden);
  if (const Tensor* keep = inputs.Find("mask_keep")) HideWhere(*keep, false, offset, hidden);
}

}  // namespace kiln
