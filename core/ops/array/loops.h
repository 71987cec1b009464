// The inner loops of the array ops. Thread-safe.
//
// These are Highway kernels. oneDNN's softmax, binary and reorder are compiled anew for each length
// of an axis, which here a request chooses, and a NaN comes out of its relu as 0 and its exp as
// inf.

#pragma once

#include <cstdint>

namespace kiln::array {

enum class Function {
  kRelu,
  kLeakyRelu,
  kGelu,
  kGeluApproximate,
  kSilu,
  kTanh,
  kSigmoid,
  // Only for x <= 0.
  kExp,
};

// A maximum is NaN if either operand is.
enum class Operation { kAdd, kSub, kMul, kDiv, kMax };

// Neighbouring elements, or one that stands for them all.
template <typename T>
struct Operand {
  const T* data;
  bool repeated = false;
};

// An output may be an input, but may not overlap one otherwise. An element's result does not depend
// on its place in a run.
struct Loops {
  void (*activate)(Function function, float slope, const float* x, float* y, int64_t count);
  void (*combine)(Operation operation, Operand<float> a, Operand<float> b, float* y, int64_t count);
  void (*softmax)(bool log, const float* x, float* y, int64_t count);
  // NaN if any element is, and -infinity if there is none.
  float (*maximum)(const float* x, int64_t count);
  // Of the elements, or of their squares.
  double (*sum)(bool squares, const float* x, int64_t count);
  // Adds each element, or its square, to a sum of its own.
  void (*accumulate)(bool squares, const float* x, double* sums, int64_t count);
  // to[c * to_stride + r] = from[r * from_stride + c]. The two do not overlap. It fetches the
  // next block meanwhile, which lies `from_ahead` and `to_ahead` elements on, unless those are 0.
  void (*transpose)(const uint32_t* from, int64_t from_stride, uint32_t* to, int64_t to_stride,
                    int64_t rows, int64_t columns, int64_t from_ahead, int64_t to_ahead);
};

const Loops& LoopsForThisCpu();

}  // namespace kiln::array
