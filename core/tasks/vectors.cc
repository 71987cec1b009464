#include "core/tasks/vectors.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

// As PyTorch's normalize() does.
void ScaleToUnitLength(std::span<float> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& value : values) value /= length;
}

}  // namespace

void VectorMaker::Add(std::span<const float> whole, v1::EmbedResponse& response) const {
  auto& values = *response.add_embeddings()->mutable_values();
  values.Assign(whole.begin(), whole.begin() + dimensions_);
  if (normalize_) ScaleToUnitLength({values.mutable_data(), dimensions_});
}

}  // namespace kiln
