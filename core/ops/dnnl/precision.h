// The type in which this CPU really multiplies. Thread-safe, and needs none of oneDNN's headers.

#pragma once

#include <optional>

#include "core/ops/op.h"
#include "core/tensor/dtype.h"

namespace kiln {

// `requested`, which is FP32, BF16 or INT8, if the CPU has the instructions that make it faster
// than FP32 (AVX512-BF16; AVX2), and otherwise FP32. ONEDNN_MAX_CPU_ISA is obeyed.
//
// With KILN_EMULATE_BF16=1 in the environment, any CPU with AVX-512 runs BF16. That is slow, and is
// for seeing what BF16 does to a model's numbers.
DType EffectivePrecision(DType requested);

// The warning, of kind "precision", if that is not `requested`.
std::optional<Warning> PrecisionWarning(DType requested);

// Whether products of bytes are summed in 32 bits. Without VNNI, pairs of them are first summed in
// 16, which saturates unless one side keeps to 7 bits.
bool HasVnni();

// Whether the CPU has AVX2, but no AVX-512.
bool IsAvx2Widest();

}  // namespace kiln
