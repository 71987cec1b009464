#include "core/ops/attention/heads.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/mask.h"
#include "core/ops/parallel.h"
#include "core/tensor/convert.h"

namespace kiln::dense {
namespace {

struct Sequence {
  // Its first rows, and how many it has.
  int64_t first_query;
  int64_t first_key;
  int64_t queries;
  int64_t keys;
  // Its keys but for the padding at either end.
  int64_t begin = 0;
  int64_t end = keys;
  bool padded = false;
  // A task is a head's tile of queries.
  int64_t first_task = 0;
};

absl::StatusOr<std::vector<Sequence>> SequencesOf(const Heads::Operands& operands,
                                                  const Tensor* lengths) {
  std::vector<Sequence> sequences;
  sequences.reserve(operands.batch);
  if (lengths == nullptr) {
    for (int64_t i = 0; i < operands.batch; ++i) {
      sequences.push_back(
          {i * operands.queries, i * operands.keys, operands.queries, operands.keys});
    }
    return sequences;
  }
  const size_t step = ElementSize(lengths->dtype());
  int64_t first = 0;
  for (int64_t i = 0; i < operands.batch; ++i) {
    const double given = LoadElement(lengths->dtype(), lengths->buffer().get() + i * step);
    if (given < 0 || given > operands.queries - first) {
      return Invalid("lengths[", i, "] is ", absl::StrFormat("%.0f", given), ", but ",
                     operands.queries - first, " of the ", operands.queries, " tokens are left");
    }
    const auto length = static_cast<int64_t>(given);
    sequences.push_back({first, first, length, length});
    first += length;
  }
  if (first == operands.queries) return sequences;
  return Invalid("lengths add up to ", first, ", but there are ", operands.queries, " tokens");
}

// Whether each key is padding; or nothing, without such a mask. Notes it in `sequences`.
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

}  // namespace

absl::StatusOr<int64_t> Heads::CheckKeys(const NamedSpecs& tensors, const TensorSpec& query) {
  const int length_axis = query.rank() - 2;
  if (tensors.contains("key") != tensors.contains("value")) {
    return Invalid(tensors.contains("key") ? "value" : "key",
                   " is missing; give both key and value, or neither");
  }
  if (!tensors.contains("key")) return query.shape[length_axis];
  TensorSpec wanted = query;
  if (!tensors.contains("lengths") && tensors.at("key").rank() == query.rank()) {
    wanted.shape[length_axis] = tensors.at("key").shape[length_axis];
  }
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "key", wanted));
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "value", wanted));
  return wanted.shape[length_axis];
}

absl::Status Heads::Infer(const NamedSpecs& tensors, const Shape& y, int64_t keys,
                          Outline& outline) const {
  if (count_ < 1) return Invalid("n_heads is required, and must be at least 1");
  if (y.back() != kUnknownSize && y.back() % count_ != 0) {
    return Invalid("n_heads is ", count_, ", which does not divide d_model, ", y.back());
  }
  if (std::isnan(min_float_) || min_float_ == std::numeric_limits<float>::infinity()) {
    return Invalid("min_float must be finite or -inf, but is ", min_float_);
  }
  const TensorSpec* lengths = tensors.Find("lengths");
  const Shape all_keys = lengths == nullptr ? Shape{y[0], keys} : Shape{keys};
  ABSL_RETURN_IF_ERROR(CheckMask(tensors, "mask_pad", all_keys));
  ABSL_RETURN_IF_ERROR(CheckMask(tensors, "mask_keep", all_keys));
  if (lengths == nullptr) {
    ABSL_RETURN_IF_ERROR(CheckMask(tensors, "mask_attn", {y[0], y[1], keys}));
  } else if (tensors.contains("mask_attn")) {
    return Invalid("mask_attn cannot be given with lengths");
  } else if (IsFloat(lengths->dtype) || lengths->rank() != 1) {
    return Invalid("lengths must be integers [batch], but is ", *lengths);
  }

  const int64_t batch = lengths == nullptr ? y[0] : lengths->shape[0];
  outline.scratch_bytes += BoundedProduct({batch, sizeof(Sequence)}) +
                           BoundedProduct({lengths == nullptr ? batch : 1, keys});
  const int64_t rows = AttentionScratchRows(BoundedProduct({y.back() / count_}));
  outline.scratch_bytes_per_thread +=
      BoundedProduct({rows, kPanel, 4}) +
      (tensors.contains("mask_attn") ? BoundedProduct({std::min(y[1], kPanel), keys}) : 0);
  return absl::OkStatus();
}

absl::Status Heads::Run(const Operands& operands, const NamedTensors& inputs,
                        Context& context) const {
  const int64_t d_model = operands.d_model;
  ABSL_ASSIGN_OR_RETURN(std::vector<Sequence> sequences,
                        SequencesOf(operands, inputs.Find("lengths")));
  if (operands.keys == 0) {
    std::fill_n(operands.y, operands.batch * operands.queries * d_model, 0.0F);
    return absl::OkStatus();
  }
  const std::vector<uint8_t> padding = FindPadding(inputs, sequences);
  const Tensor* mask = inputs.Find("mask_attn");
  const int64_t head_size = d_model / count_;
  int64_t tasks = 0;
  double work = 0;
  for (Sequence& sequence : sequences) {
    sequence.first_task = tasks;
    tasks += count_ * DivideUp(sequence.queries, kPanel);
    work += 4.0 * (sequence.queries + kVector) * sequence.keys * d_model;
  }

  // Tasks differ in size, so each thread takes the next that is left.
  std::atomic<int64_t> next_task = 0;
  std::atomic<bool> hidden_keys_count = false;
  const int threads = ThreadsFor(work, context.threads);
  ParallelFor(threads, std::min<int64_t>(threads, tasks), [&](int64_t /*begin*/, int64_t /*end*/) {
    Tensor scratch =
        context.buffers.Allocate({DType::kFp32, {AttentionScratchRows(head_size), kPanel}});
    std::vector<uint8_t> hidden;
    Pacer pacer(context);
    for (int64_t task = next_task++; task < tasks; task = next_task++) {
      const Sequence& sequence =
          *--std::ranges::upper_bound(sequences, task, {}, &Sequence::first_task);
      if (!pacer.Allows(2 * kPanel * sequence.keys * (head_size + 8))) return;
      const int64_t tiles = DivideUp(sequence.queries, kPanel);
      const int64_t column = (task - sequence.first_task) / tiles * head_size;
      const int64_t position = (task - sequence.first_task) % tiles * kPanel;
      const int64_t queries = std::min(kPanel, sequence.queries - position);
      const int64_t row = sequence.first_query + position;
      const int64_t end = causal_ ? std::min(sequence.end, position + queries) : sequence.end;
      if (mask != nullptr) {
        hidden.assign(queries * sequence.keys, 0);
        HideWhere(*mask, true, row * sequence.keys, hidden);
      }
      const bool counts =
          Attend({.head_size = head_size,
                  .queries = queries,
                  .keys = sequence.keys,
                  .query = operands.query + row * operands.pitch + column,
                  .key = operands.key + sequence.first_key * operands.pitch + column,
                  .value = operands.value + sequence.first_key * operands.pitch + column,
                  .pitch = operands.pitch,
                  .y = operands.y + row * d_model + column,
                  .y_pitch = d_model,
                  .begin = std::min(sequence.begin, end),
                  .end = end,
                  .padding = sequence.padded ? padding.data() + sequence.first_key : nullptr,
                  .mask = mask == nullptr ? nullptr : hidden.data(),
                  .causal = causal_,
                  .first_query = position,
                  .min_float = min_float_,
                  .softmax = softmax_,
                  .scratch = MutableFloats(scratch)});
      if (counts) hidden_keys_count = true;
    }
  });
  // Padding is added or skipped only where it is known to be hidden, and never under mask_attn.
  if (hidden_keys_count && mask == nullptr && (causal_ || !padding.empty())) {
    context.padding_counts = true;
  }
  return context.proceed();
}

}  // namespace kiln::dense
