#include "core/ops/simd/dispatch.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

#include "absl/base/call_once.h"

namespace kiln {

void LimitHighwayToDnnlIsa() {
  static absl::once_flag once;
  absl::call_once(once, [] {
    // Each of oneDNN's values has the bits of those it extends. Highway's better targets are its
    // lower bits.
    const auto has = [](int isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
    if (!has(dnnl_cpu_isa_avx2)) {
      hwy::DisableTargets(HWY_SSE2 - 1);
    } else if (!has(dnnl_cpu_isa_avx512_core)) {
      hwy::DisableTargets(HWY_AVX2 - 1);
    } else if (!has(dnnl_cpu_isa_avx512_core_vnni)) {
      hwy::DisableTargets(HWY_AVX3 - 1);
    }
  });
}

}  // namespace kiln
