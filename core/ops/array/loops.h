// The inner loops of the array ops. Thread-safe.
//
// These are Highway kernels. oneDNN's softmax, binary and reorder are compiled anew for each length
// of an axis, which here a request chooses.

#pragma once

#include <cstdint>

namespace kiln::array {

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
  // Only for x <= 0.
  void (*exp)(const float* x, float* y, int64_t count);

  void (*combine)(Operation operation, Operand<float> a, Operand<float> b, float* y, int64_t count);
  void (*softmax)(bool log, const float* x, float* y, int64_t count);
  // NaN if any element is, and -infinity if there is none.
  float (*maximum)(const float* x, int64_t count);
  // Of the elements, or of their squares.
  double (*sum)(bool squares, const float* x, int64_t count);
  // Adds each element, or its square, to a sum of its own.
  void (*accumulate)(bool squares, const float* x, double* sums, int64_t count);

  // Converting every element to FP64 is slow, so these two first add eight at a time in FP32,
  // unless that overflows. The second adds each column of `rows` rows, which are `stride` apart, to
  // a sum of its own.
  double (*quick_sum)(const float* x, int64_t count);
  void (*add_rows)(const float* x, int64_t rows, int64_t stride, double* sums, int64_t count);

  // y[i * rows + j] = x[j * stride + i], for 2 to 4 rows of `count`; and the reverse. They keep
  // every bit, and x and y may not overlap.
  void (*interleave)(const float* x, int64_t rows, int64_t stride, float* y, int64_t count);
  void (*deinterleave)(const float* x, int64_t rows, int64_t stride, float* y, int64_t count);
};

const Loops& LoopsForThisCpu();

}  // namespace kiln::array
