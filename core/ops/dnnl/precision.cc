#include "core/ops/dnnl/precision.h"

#include <oneapi/dnnl/dnnl.h>

#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

// Each of oneDNN's values has the bits of those it extends.
bool HasIsa(int isa) {
  static const int effective = dnnl_get_effective_cpu_isa();
  return (effective & isa) == isa;
}

bool EmulatesBf16() {
  static const char* const setting = std::getenv("KILN_EMULATE_BF16");
  return setting != nullptr && std::string_view(setting) == "1" && HasIsa(dnnl_cpu_isa_avx512_core);
}

}  // namespace

DType EffectivePrecision(DType requested) {
  const bool runs = requested == DType::kBf16
                        ? HasIsa(dnnl_cpu_isa_avx512_core_bf16) || EmulatesBf16()
                        : requested == DType::kInt8 && HasIsa(dnnl_cpu_isa_avx2);
  return runs ? requested : DType::kFp32;
}

std::optional<Warning> PrecisionWarning(DType requested) {
  if (EffectivePrecision(requested) == requested) return std::nullopt;
  return Warning{"precision", absl::StrCat(requested, " is asked for, but this CPU lacks ",
                                           requested == DType::kBf16 ? "AVX512-BF16" : "AVX2",
                                           ", so it computes in FP32")};
}

bool IsAvx2Widest() { return HasIsa(dnnl_cpu_isa_avx2) && !HasIsa(dnnl_cpu_isa_avx512_core); }

bool HasVnni() { return HasIsa(dnnl_cpu_isa_avx512_core_vnni) || HasIsa(dnnl_cpu_isa_avx2_vnni); }

}  // namespace kiln
