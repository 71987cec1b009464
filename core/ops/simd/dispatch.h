// Highway, with the instruction sets that Kiln compiles for and chooses between. Thread-safe.
//
// Include it before <hwy/foreach_target.h>, and call what HWY_EXPORT exports through KILN_DISPATCH.

#pragma once

// Leaves AVX2, AVX3, AVX3_DL (which has VBMI) and the SSE2 baseline. Each of the others would cost
// another pass over the source and gain nothing.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)

// The version of `function` for the widest instruction set that oneDNN also uses, so that
// ONEDNN_MAX_CPU_ISA governs every kernel.
#define KILN_DISPATCH(function) (::kiln::LimitHighwayToDnnlIsa(), HWY_DYNAMIC_DISPATCH(function))

namespace kiln {

// Does nothing after the first call.
void LimitHighwayToDnnlIsa();

}  // namespace kiln
