// Turns a model's vectors into the results of Embed, for texts and for images.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "core/errors/invalid.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

// What a float takes of a reply: itself, and then the same in decimal.
inline constexpr size_t kReplyBytesPerFloat = 4 + 14;

// Thread-safe.
class VectorMaker {
 public:
  // For a request that has `dimensions` and `normalize`, to a model whose vectors have `width`.
  template <typename Question>
  static absl::StatusOr<VectorMaker> Create(const Question& request, int64_t width) {
    const int64_t wanted = request.has_dimensions() ? request.dimensions() : width;
    if (wanted < 1 || wanted > width) {
      return Invalid("dimensions must be from 1 to ", width, ", but is ", wanted);
    }
    VectorMaker maker;
    maker.dimensions_ = wanted;
    maker.normalize_ = request.normalize();
    return maker;
  }

  // What one result takes of the reply.
  size_t reply_bytes() const { return 128 + dimensions_ * kReplyBytesPerFloat; }

  void Add(std::span<const float> whole, v1::EmbedResponse& response) const;

 private:
  size_t dimensions_ = 0;
  bool normalize_ = false;
};

}  // namespace kiln
