// For the few kernels that are written for AVX2 alone. Their callers check the CPU.

#pragma once

#include <immintrin.h>

#define KILN_AVX2 __attribute__((target("avx2,fma,f16c")))
#define KILN_AVX2_INLINE KILN_AVX2 __attribute__((always_inline)) inline
