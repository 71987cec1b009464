#include "core/ops/simd/streaming.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

namespace kiln {
namespace {

size_t LeastStreamedBytes() {
  // Skylake and Cascade Lake stream more slowly than they fetch and store.
  if ((hwy::SupportedTargets() & (HWY_AVX3 | HWY_AVX3_DL)) == HWY_AVX3) return SIZE_MAX;
  // Many cores share a larger cache, so one of them cannot count on more.
  constexpr size_t kMostKib = 32 << 10;
  // Not sysconf(), which may give the sum of an AMD package's caches.
  size_t kib = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kib;
  // The input takes the other half.
  return (kib == 0 ? kMostKib : std::min(kib, kMostKib)) * 1024 / 2;
}

}  // namespace

bool IsWorthStreaming(size_t bytes) {
  static const size_t least = LeastStreamedBytes();
  return bytes >= least;
}

}  // namespace kiln
