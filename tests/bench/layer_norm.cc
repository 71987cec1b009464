// The library through which models written in Python call oneDNN's layer norm.

#include "tests/bench/layer_norm.h"

#include <map>
#include <utility>

extern "C" [[gnu::visibility("default")]] void RunLayerNorm(int64_t rows, int64_t length,
                                                            const float* x, const float* weights,
                                                            float* y) {
  thread_local std::map<std::pair<int64_t, int64_t>, kiln::bench::LayerNorm> kernels;
  kernels.try_emplace({rows, length}, rows, length).first->second.Run(x, weights, y);
}
