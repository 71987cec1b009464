#include "core/ops/attention/heads.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/attention/sequences.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/mask.h"
#include "core/ops/parallel.h"

namespace kiln::dense {
namespace {

int64_t WindowOf(const v1::Attention& options) {
  return options.has_window() ? std::min(options.window(), kAnyDistance) : kAnyDistance;
}

// The most of so many keys that a tile of queries sees.
int64_t KeysOfTile(const v1::Attention& options, int64_t keys) {
  return std::min(keys, kPanel + WindowOf(options) * (options.causal() ? 1 : 2));
}

// Whether a head's keys and values are read so often that it pays to put them together first.
bool GathersHeads(const v1::Attention& options, int64_t queries, int64_t keys) {
  return std::min(queries, KeysOfTile(options, keys)) >= 6 * kPanel;
}

absl::Status CheckScoring(const v1::Attention& options) {
  const float min_float = MinFloatOf(options);
  if (std::isnan(min_float) || min_float == std::numeric_limits<float>::infinity()) {
    return Invalid("min_float must be finite or -inf, but is ", min_float);
  }
  if (!std::isfinite(options.scale())) {
    return Invalid("scale must be finite, but is ", options.scale());
  }
  if (options.window() < 0) return Invalid("window must be at least 0, but is ", options.window());
  return absl::OkStatus();
}

// Gives the number of keys.
absl::StatusOr<int64_t> CheckKeys(const NamedSpecs& tensors, const TensorSpec& y, int64_t group) {
  const int length_axis = y.rank() - 2;
  if (tensors.contains("key") != tensors.contains("value")) {
    return Invalid(tensors.contains("key") ? "value" : "key",
                   " is missing; give both key and value, or neither");
  }
  if (!tensors.contains("key")) return y.shape[length_axis];
  TensorSpec wanted = y;
  if (y.shape.back() != kUnknownSize) wanted.shape.back() /= group;
  if (!tensors.contains("lengths") && tensors.at("key").rank() == y.rank()) {
    wanted.shape[length_axis] = tensors.at("key").shape[length_axis];
  }
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "key", wanted));
  ABSL_RETURN_IF_ERROR(CheckLike(tensors, "value", wanted));
  return wanted.shape[length_axis];
}

absl::Status CheckMasks(const v1::Attention& options, const NamedSpecs& tensors, const Shape& y,
                        int64_t keys) {
  const TensorSpec* lengths = tensors.Find("lengths");
  const Shape all_keys = lengths == nullptr ? Shape{y[0], keys} : Shape{keys};
  ABSL_RETURN_IF_ERROR(CheckMask(tensors, "mask_pad", all_keys));
  ABSL_RETURN_IF_ERROR(CheckMask(tensors, "mask_keep", all_keys));
  if (lengths == nullptr) {
    if (tensors.contains("starts")) return Invalid("starts needs lengths");
    if (options.mask_queries() && keys != kUnknownSize && y[1] > keys) {
      return Invalid("mask_queries needs a key at each query's position, but there are ", y[1],
                     " queries and ", keys, " keys");
    }
    return CheckMask(tensors, "mask_attn", {y[0], y[1], keys});
  }
  if (tensors.contains("mask_attn")) return Invalid("mask_attn cannot be given with lengths");
  if (IsFloat(lengths->dtype) || lengths->rank() != 1) {
    return Invalid("lengths must be integers [batch], but is ", *lengths);
  }
  return CheckMask(tensors, "starts", lengths->shape);
}

// Gives `tile` the queries of `sequence` from `position` on, and the keys that any of them sees.
void PlaceTile(const Sequence& sequence, int64_t position, AttentionTile& tile) {
  tile.first_query = position;
  tile.queries = std::min(kPanel, sequence.queries - position);
  tile.keys = sequence.keys;
  tile.end = std::min(sequence.end, position + tile.queries + tile.ahead);
  tile.begin = std::min(std::max(sequence.begin, position - tile.behind), tile.end);
}

}  // namespace

absl::Status Heads::CheckCounts(const v1::Attention& options) {
  constexpr int64_t kMostHeads = int64_t{1} << 32;
  if (options.n_heads() < 1) return Invalid("n_heads is required, and must be at least 1");
  if (options.n_heads() > kMostHeads) {
    return Invalid("n_heads must be at most ", kMostHeads, ", but is ", options.n_heads());
  }
  if (options.has_n_kv_heads() &&
      (options.n_kv_heads() < 1 || options.n_heads() % options.n_kv_heads() != 0)) {
    return Invalid("n_kv_heads is ", options.n_kv_heads(), ", which does not divide n_heads, ",
                   options.n_heads());
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Heads::Infer(const v1::Attention& options, const NamedSpecs& tensors,
                                     const TensorSpec& y, Outline& outline) {
  ABSL_RETURN_IF_ERROR(CheckCounts(options));
  const int64_t heads = options.n_heads();
  const int64_t d_model = y.shape.back();
  if (d_model != kUnknownSize && d_model % heads != 0) {
    return Invalid("n_heads is ", heads, ", which does not divide d_model, ", d_model);
  }
  const int64_t head_size = d_model == kUnknownSize ? kUnknownSize : d_model / heads;
  ABSL_ASSIGN_OR_RETURN(const int64_t keys, CheckKeys(tensors, y, GroupOf(options)));
  ABSL_RETURN_IF_ERROR(CheckScoring(options));
  ABSL_RETURN_IF_ERROR(CheckMasks(options, tensors, y.shape, keys));
  ABSL_RETURN_IF_ERROR(HeadStaging::Check(options, tensors, head_size));
  const TensorSpec* lengths = tensors.Find("lengths");
  const int64_t batch = (lengths == nullptr ? y : *lengths).shape[0];
  const int64_t queries = y.shape.end()[-2];
  ABSL_RETURN_IF_ERROR(
      ScoreBias::Infer(options, tensors, {batch, heads, queries, keys}, head_size, outline));

  const int64_t all_keys = BoundedProduct({lengths == nullptr ? batch : 1, keys});
  const int64_t key_bytes = BoundedProduct({all_keys, d_model / GroupOf(options), 4});
  const bool changes = HeadStaging::Changes(options, tensors);
  const bool gathers = GathersHeads(options, queries, keys);
  outline.scratch_bytes += BoundedProduct({batch, sizeof(Sequence)}) + all_keys +
                           (changes ? LeadingElements(y) * 4 : 0) +
                           (changes || gathers ? key_bytes : 0) + (gathers ? key_bytes : 0);
  outline.scratch_bytes_per_thread +=
      BoundedProduct({AttentionScratchRows(BoundedProduct({head_size})), kPanel, 4}) +
      (tensors.contains("mask_attn") ? BoundedProduct({std::min(queries, kPanel), keys}) : 0);
  return keys;
}

AttentionTile Heads::CommonTile(int64_t d_model) const {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  const int64_t head_size = d_model / options_.n_heads();
  const int64_t window = WindowOf(options_);
  return {.head_size = head_size,
          .y_pitch = d_model,
          .factor = options_.has_scale() ? kLog2E * options_.scale()
                                         : kLog2E / std::sqrt(static_cast<float>(head_size)),
          .masks_queries = options_.mask_queries(),
          .behind = window,
          .ahead = options_.causal() ? 0 : window,
          .min_float = MinFloatOf(options_),
          .softmax = !options_.quiet_softmax()          ? Softmax::kPlain
                     : options_.quiet_softmax_shifted() ? Softmax::kQuietShifted
                                                        : Softmax::kQuiet};
}

absl::Status Heads::Run(const Operands& operands, const NamedTensors& inputs,
                        Context& context) const {
  const int64_t d_model = operands.d_model;
  ABSL_ASSIGN_OR_RETURN(std::vector<Sequence> sequences,
                        FindSequences(inputs, operands.batch, operands.queries, operands.keys));
  if (operands.keys == 0) {
    std::fill_n(operands.y, operands.batch * operands.queries * d_model, 0.0F);
    return absl::OkStatus();
  }
  const std::vector<uint8_t> padding = FindPadding(inputs, sequences);
  ABSL_ASSIGN_OR_RETURN(const ScoreBias bias, ScoreBias::Make(tables_, inputs, sequences, context));
  const Tensor* mask = inputs.Find("mask_attn");
  const AttentionTile common = CommonTile(d_model);
  const int64_t head_size = common.head_size;
  const int64_t heads = options_.n_heads();
  const int64_t group = GroupOf(options_);
  int64_t tasks = 0;
  double work = 0;
  bool gathers = false;
  for (Sequence& sequence : sequences) {
    sequence.first_task = tasks;
    tasks += heads * DivideUp(sequence.queries, kPanel);
    work += 4.0 * (sequence.queries + kVector) * KeysOfTile(options_, sequence.keys) * d_model;
    gathers = gathers || GathersHeads(options_, sequence.queries, sequence.keys);
  }

  HeadOperand query = {operands.query, head_size, heads};
  HeadOperand key = {operands.key, head_size, heads / group};
  HeadOperand value = {operands.value, head_size, heads / group};
  if (staging_.changes() || gathers) {
    staging_.Stage(sequences, head_size, staging_.changes() ? &query : nullptr, &key,
                   gathers ? &value : nullptr, context);
  }

  // Tasks differ in size, so each thread takes the next that is left.
  std::atomic<int64_t> next_task = 0;
  std::atomic<bool> hidden_keys_count = false;
  const int threads = ThreadsFor(work, context.threads);
  ParallelFor(threads, std::min<int64_t>(threads, tasks), [&](int64_t /*begin*/, int64_t /*end*/) {
    const int64_t tile_rows = AttentionScratchRows(head_size);
    Tensor scratch =
        context.buffers.Allocate({DType::kFp32, {tile_rows + bias.ScratchRows(head_size), kPanel}});
    AttentionTile tile = common;
    tile.scratch = MutableFloats(scratch);
    ScoreBias::Place place = {};
    const auto fill_bias = [&](const ScoreBlock& block) {
      bias.Fill(place, block, tile.scratch + tile_rows * kPanel);
    };
    if (!bias.empty()) tile.bias.emplace(fill_bias);
    std::vector<uint8_t> hidden;
    Pacer pacer(context);
    for (int64_t task = next_task++; task < tasks; task = next_task++) {
      const auto found = --std::ranges::upper_bound(sequences, task, {}, &Sequence::first_task);
      const Sequence& sequence = *found;
      if (!pacer.Allows(2 * kPanel * sequence.keys * (head_size + 8))) return;
      const int64_t tiles = DivideUp(sequence.queries, kPanel);
      const int64_t head = (task - sequence.first_task) / tiles;
      place = {found - sequences.begin(), sequence.start, head};
      PlaceTile(sequence, (task - sequence.first_task) % tiles * kPanel, tile);
      const int64_t row = sequence.first_query + tile.first_query;
      tile.query = query.Of(head, row);
      tile.key = key.Of(head / group, sequence.first_key);
      tile.value = value.Of(head / group, sequence.first_key);
      tile.y = operands.y + row * d_model + head * head_size;
      tile.padding = sequence.padded ? padding.data() + sequence.first_key : nullptr;
      if (mask != nullptr) {
        hidden.assign(tile.queries * sequence.keys, 0);
        HideWhere(*mask, true, row * sequence.keys, hidden);
        tile.mask = hidden.data();
      }
      if (Attend(tile)) hidden_keys_count = true;
    }
  });
  // Padding is added or skipped only where it is known to be hidden, and never under mask_attn.
  if (hidden_keys_count && mask == nullptr && (options_.causal() || !padding.empty())) {
    context.padding_counts = true;
  }
  return context.proceed();
}

}  // namespace kiln::dense
