// The loops of the dense ops that oneDNN lacks, or would compile anew for each length of sequence.
// Thread-safe. They are Highway kernels, on FP32.

#pragma once

#include <cstdint>

namespace kiln::dense {

// The most floats in a vector. Arrays that are said to be padded have room for a whole last one.
inline constexpr int64_t kVector = 16;
// The columns of the right side of a product that lie together.
inline constexpr int64_t kPanel = 64;

constexpr int64_t DivideUp(int64_t count, int64_t unit) {
  return count / unit + (count % unit > 0);
}

struct Activation {
  // Numbered as v1::Activation::Kind is.
  enum Kind { kIdentity, kRelu, kLeakyRelu, kGelu, kGeluApproximate, kSilu, kTanh, kSigmoid };
  Kind kind = kIdentity;
  float slope = 0;
};

// `to` may be `from`.
void Activate(Activation activation, const float* from, float* to, int64_t count);

// to[column][row] = from[row][column] * factor. A pitch is the distance between rows.
void Transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch, float factor = 1);

// A row's value is (byte - zero) * scale.
struct RowScale {
  float scale;
  float zero;
};

// Spreads the range of `x`, with 0, over the bytes. The scale is NaN unless all of `x` is finite.
RowScale QuantizeRow(const float* x, uint8_t* bytes, int64_t count);

// y = after((sums - zero * totals) * scale * scales + bias + residual).
struct IntegerProducts {
  int64_t rows;
  int64_t columns;
  const int32_t* sums;  // [rows, columns], padded.
  const RowScale* row_scales;
  // For each column, padded: the sum of its quantized weights, their scale, and its bias.
  const float* totals;
  const float* scales;
  const float* bias;
  const float* residual;  // Null, or laid out like `y`, which it may be.
  float* y;
  int64_t pitch;
  Activation after;
};
void Dequantize(const IntegerProducts& products);

// One head's attention for at most kPanel queries of one sequence.
struct AttentionTile {
  int64_t head_size;
  int64_t queries;
  int64_t keys;
  const float* query;
  const float* key;
  const float* value;
  int64_t pitch;  // Of those three.
  float* y;
  int64_t y_pitch;

  // Keys before `begin`, and from `end` on, are hidden from all the queries.
  int64_t begin;
  int64_t end;
  const uint8_t* padding;  // Null, or whether each key is hidden.
  const uint8_t* mask;     // Null, or the same as [queries, keys].
  bool causal;
  int64_t first_query;  // Its position in the sequence.
  float min_float;
  bool quiet;

  float* scratch;  // Of AttentionScratchRows() * kPanel, on a cache line.
};
// So many keys have their scores at once.
inline constexpr int64_t kKeyBlock = 48;
constexpr int64_t AttentionScratchRows(int64_t head_size) { return 2 * head_size + kKeyBlock + 2; }
void Attend(const AttentionTile& tile);

// One step of an LSTM for some rows of a batch. A panel holds kVector units' input, forget, output
// and cell gates, in that order.
struct LstmStep {
  int64_t rows;
  int64_t units;
  const float* weights;  // [panels, units, kPanel].
  float* gates;          // Each row's [panels, kPanel] of x * weight + bias. Overwritten.
  int64_t gates_pitch;
  // These three are [rows, panels * kVector].
  const float* hidden;
  float* next_hidden;
  float* cell;
  // Alternate it: the panels that one step read last are still in the cache for the next.
  bool last_panel_first;
};
void StepLstm(const LstmStep& step);

}  // namespace kiln::dense
