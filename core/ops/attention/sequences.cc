#include "core/ops/attention/sequences.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/errors/invalid.h"
#include "core/ops/mask.h"
#include "core/tensor/convert.h"

namespace kiln::dense {
namespace {

double IntegerAt(const Tensor& tensor, int64_t index) {
  return LoadElement(tensor.dtype(), tensor.buffer().get() + index * ElementSize(tensor.dtype()));
}

}  // namespace

absl::StatusOr<std::vector<Sequence>> FindSequences(const NamedTensors& inputs, int64_t batch,
                                                    int64_t queries, int64_t keys) {
  constexpr int64_t kLastStart = int64_t{1} << 32;
  std::vector<Sequence> sequences;
  sequences.reserve(batch);
  const Tensor* lengths = inputs.Find("lengths");
  if (lengths == nullptr) {
    for (int64_t i = 0; i < batch; ++i) sequences.push_back({i * queries, i * keys, queries, keys});
    return sequences;
  }
  const Tensor* starts = inputs.Find("starts");
  int64_t first = 0;
  for (int64_t i = 0; i < batch; ++i) {
    const double given = IntegerAt(*lengths, i);
    if (given < 0 || given > queries - first) {
      return Invalid("lengths[", i, "] is ", absl::StrFormat("%.0f", given), ", but ",
                     queries - first, " of the ", queries, " tokens are left");
    }
    const double start = starts == nullptr ? 0 : IntegerAt(*starts, i);
    if (start < 0 || start > kLastStart) {
      return Invalid("starts[", i, "] is ", absl::StrFormat("%.0f", start),
                     ", but must be from 0 to ", kLastStart);
    }
    const auto length = static_cast<int64_t>(given);
    sequences.push_back({first, first, length, length, static_cast<int64_t>(start)});
    first += length;
  }
  if (first == queries) return sequences;
  return Invalid("lengths add up to ", first, ", but there are ", queries, " tokens");
}

std::vector<uint8_t> FindPadding(const NamedTensors& inputs, std::vector<Sequence>& sequences) {
  if (!inputs.contains("mask_pad") && !inputs.contains("mask_keep")) return {};
  std::vector<uint8_t> padding(sequences.back().first_key + sequences.back().keys);
  ReadPadding(inputs, 0, padding);
  for (Sequence& sequence : sequences) {
    const uint8_t* hidden = padding.data() + sequence.first_key;
    sequence.padded = std::count(hidden, hidden + sequence.keys, 1) > 0;
    while (sequence.end > 0 && hidden[sequence.end - 1] != 0) --sequence.end;
    while (sequence.begin < sequence.end && hidden[sequence.begin] != 0) ++sequence.begin;
  }
  return padding;
}

}  // namespace kiln::dense
