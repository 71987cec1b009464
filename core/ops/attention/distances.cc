#include "core/ops/attention/distances.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/errors/invalid.h"
#include "core/tensor/named.h"

namespace kiln::dense {
namespace {

using Relative = v1::Attention::Relative;

// A distance may lie right on the edge of a bucket, so each step rounds as transformers' does.
float RoundedLog(float x) { return std::log(double{x}); }

int64_t T5Row(int64_t rows, int64_t max_distance, int64_t distance) {
  const int64_t half = rows / 2;
  const int64_t exact = half / 2;
  int64_t bucket = std::abs(distance);
  if (bucket >= exact) {
    const auto range = static_cast<float>(std::log(static_cast<double>(max_distance) / exact));
    const float wide = RoundedLog(static_cast<float>(bucket) / exact) / range * (half - exact);
    bucket = std::min(exact + static_cast<int64_t>(std::min<float>(wide, half)), half - 1);
  }
  return bucket + (distance < 0 ? half : 0);
}

int64_t DebertaDistance(int64_t rows, int64_t max_distance, int64_t distance) {
  const int64_t exact = rows / 4;
  if (std::abs(distance) <= exact) return distance;
  const float range = RoundedLog(static_cast<double>(max_distance - 1) / exact);
  const float wide = RoundedLog(static_cast<float>(std::abs(distance)) / exact) / range;
  const auto bucket = static_cast<int64_t>(std::fmin(std::ceil(wide * (exact - 1)), rows)) + exact;
  return distance < 0 ? -bucket : bucket;
}

}  // namespace

absl::Status CheckBuckets(const Relative& relative, int64_t rows) {
  const Relative::Buckets buckets = relative.buckets();
  if (buckets != Relative::CLAMPED && buckets != Relative::T5 && buckets != Relative::DEBERTA) {
    return Invalid("relative.buckets must be CLAMPED, T5 or DEBERTA");
  }
  const bool clamped = buckets == Relative::CLAMPED;
  if (relative.has_max_distance() == clamped) {
    return Invalid("relative.max_distance ", clamped ? "cannot be given with " : "is required by ",
                   Relative::Buckets_Name(buckets));
  }
  if (rows == kUnknownSize) return absl::OkStatus();
  if (const int64_t fewest = clamped ? 1 : 4; rows < fewest) {
    return Invalid(Relative::Buckets_Name(buckets), " needs tables of at least ", fewest,
                   " rows, but they have ", rows);
  }
  const int64_t least = rows / 4 + (buckets == Relative::T5 ? 1 : 2);
  if (clamped || relative.max_distance() >= least) return absl::OkStatus();
  return Invalid("with tables of ", rows, " rows, relative.max_distance must be at least ", least,
                 ", but is ", relative.max_distance());
}

int64_t RowAtDistance(const Relative& relative, int64_t rows, int64_t distance) {
  if (relative.buckets() == Relative::T5) return T5Row(rows, relative.max_distance(), distance);
  if (relative.buckets() == Relative::DEBERTA) {
    distance = DebertaDistance(rows, relative.max_distance(), distance);
  }
  return std::clamp<int64_t>(distance + rows / 2, 0, rows - 1);
}

}  // namespace kiln::dense
