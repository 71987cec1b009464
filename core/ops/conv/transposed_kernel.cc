#include "core/ops/conv/transposed_kernel.h"

#include <algorithm>
#include <optional>

#include "core/ops/conv/overlap_add.h"
#include "core/ops/conv/tile_multiplier.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/convert.h"

namespace kiln {
namespace {

// With this many parts for each thread, the faster can take some over from the slower.
constexpr int64_t kPartsPerThread = 6;
// Frames whose taps straddle two windows are multiplied for both, so windows should be long. They
// are short only where threads would otherwise have nothing to do.
constexpr int64_t kGoodWindowFrames = 512;
constexpr int64_t kMinWindowFrames = 32;

// A part of y that one thread computes alone.
struct Part {
  int64_t sample;
  // One block of groups, and whole blocks of the output channels in each.
  Interval groups;
  Interval outputs;
  Interval window;
};

// One run. Threads share it, and compute different parts.
class Convolution {
 public:
  // The sums are made in `sums`, which is `y` if that is FP32.
  Convolution(const TransposedWeights& weights, Placement placement, const Tensor& x, Tensor& y,
              float* sums)
      : weights_(weights),
        filter_(weights.filter),
        blocks_(ChooseBlocks(filter_)),
        placement_(placement),
        x_(x),
        y_(y),
        sums_(sums),
        length_(y.shape()[2]) {}

  absl::Status Run(Context& context) const;

 private:
  // Gives up once `queue` says so.
  void Compute(const Part& part, TileMultiplier& multiplier, PieceQueue& queue) const;
  void AddTile(const Part& block, Interval frames, TileMultiplier& multiplier) const;

  // A part's channels are neighbours: it has several groups only if it has all their outputs.
  Interval Channels(const Part& part) const {
    const int64_t first = part.groups.begin * filter_.outputs + part.outputs.begin;
    return {first, first + part.groups.size() * part.outputs.size()};
  }
  OutputRows Rows(const Part& part, Interval window) const {
    return {sums_ + (part.sample * y_.shape()[1] + Channels(part).begin) * length_, length_,
            window};
  }
  void Fill(const Part& part, Interval window) const {
    const Interval channels = Channels(part);
    FillWithBias(&weights_.bias.values<float>()[channels.begin], channels.size(),
                 Rows(part, window));
  }
  void Narrow(const Part& part) const;

  const TransposedWeights& weights_;
  const FilterSizes filter_;
  const BlockSizes blocks_;
  const Placement placement_;
  const Tensor& x_;
  Tensor& y_;
  float* const sums_;
  const int64_t length_;
};

absl::Status Convolution::Run(Context& context) const {
  const int64_t samples = x_.shape()[0];
  const int64_t frames = x_.shape()[2];
  const double work = static_cast<double>(samples * frames) * y_.shape()[1] * filter_.taps *
                      (filter_.inputs + kWorkPerElement);
  const int threads = ThreadsFor(work, context.threads, kMultiplyAddsPerQueue);

  // Threads share out samples and groups; if those are few, the time axis; and then the outputs,
  // each part of which must load the tiles again.
  const int64_t group_blocks = DivideUp(filter_.groups, blocks_.groups);
  const int64_t output_blocks = DivideUp(filter_.outputs, blocks_.outputs);
  const int64_t rows = samples * group_blocks;
  const int64_t cuts = threads == 1 ? 1 : DivideUp(kPartsPerThread * threads, rows);
  const int64_t least_windows =
      std::min(frames / kMinWindowFrames, DivideUp(threads, rows * output_blocks));
  const int64_t window_size = DivideUp(
      length_, std::max<int64_t>({std::min(frames / kGoodWindowFrames, cuts), least_windows, 1}));
  const int64_t windows = DivideUp(length_, window_size);
  const int64_t share = DivideUp(output_blocks, DivideUp(cuts, windows)) * blocks_.outputs;
  const int64_t shares = DivideUp(filter_.outputs, share);

  return SharePieces(rows * windows * shares, work, context, [&](PieceQueue& queue) {
    TileMultiplier multiplier(filter_, blocks_, context);
    while (const std::optional<int64_t> piece = queue.Next()) {
      const int64_t row = *piece / shares / windows;
      Compute({.sample = row / group_blocks,
               .groups = Piece(row % group_blocks, blocks_.groups, filter_.groups),
               .outputs = Piece(*piece % shares, share, filter_.outputs),
               .window = Piece(*piece / shares % windows, window_size, length_)},
              multiplier, queue);
    }
  });
}

void Convolution::Compute(const Part& part, TileMultiplier& multiplier, PieceQueue& queue) const {
  const Interval frames =
      placement_.FramesReaching(part.window, {0, x_.shape()[2]}, {0, filter_.taps});
  const int64_t first_group = part.sample * filter_.groups + part.groups.begin;
  // y gets its bias just ahead of the products, so that it passes through the cache once.
  Interval fresh = {part.window.begin, part.window.begin};
  // Tiles end at the same frames in every window, so that the order of each sum, and with it the
  // result, does not depend on the number of threads.
  for (Interval tile = {0, frames.begin}; tile.end < frames.end;) {
    tile = {tile.end, std::min(frames.end, RoundUp(tile.end + 1, blocks_.frames))};
    multiplier.Load(x_, {first_group, first_group + part.groups.size()}, tile);
    fresh = {fresh.end, std::clamp(placement_.Position(tile.end, filter_.taps - 1), fresh.end,
                                   part.window.end)};
    Part block = part;
    for (int64_t output = part.outputs.begin; output < part.outputs.end;
         output += blocks_.outputs) {
      if (!queue.Proceed()) return;
      block.outputs = {output, std::min(part.outputs.end, output + blocks_.outputs)};
      Fill(block, fresh);
      AddTile(block, tile, multiplier);
    }
  }
  Fill(part, {fresh.end, part.window.end});
  if (y_.dtype() != DType::kFp32) Narrow(part);
}

void Convolution::AddTile(const Part& block, Interval frames, TileMultiplier& multiplier) const {
  // Passing over taps that the padding cuts off keeps a long kernel with a short output cheap.
  const Interval reaching = placement_.TapsReaching(block.window, frames, {0, filter_.taps});
  if (reaching.empty()) return;
  const Interval channels = Channels(block);
  for (int64_t i = reaching.begin / blocks_.taps; i * blocks_.taps < reaching.end; ++i) {
    const Interval taps = Piece(i, blocks_.taps, filter_.taps);
    const int64_t row = channels.begin * filter_.taps + taps.begin;
    const float* products =
        multiplier.Multiply(&weights_.matrices.values<float>()[row * filter_.inputs],
                            block.outputs.size() * taps.size());
    OverlapAdd(
        {products, channels.size(), taps.size(), frames.size(), multiplier.pitch()},
        {placement_.stride, placement_.dilation, placement_.Position(frames.begin, taps.begin)},
        Rows(block, block.window));
  }
}

void Convolution::Narrow(const Part& part) const {
  const float* from = Rows(part, part.window).data + part.window.begin;
  for (int64_t i = 0; i < Channels(part).size(); ++i) {
    const int64_t offset = from - sums_ + i * length_;
    FromFp32(y_.dtype(), sums_ + offset, y_.buffer().get() + offset * ElementSize(y_.dtype()),
             part.window.size());
  }
}

}  // namespace

size_t TransposedKernel::ScratchBytesPerThread(const FilterSizes& filter) {
  if (filter.inputs == 0 || filter.outputs == 0) return 0;
  return TileMultiplier::Bytes(filter.inputs, ChooseBlocks(filter));
}

size_t TransposedKernel::ScratchBytes(const TensorSpec& y) {
  return y.dtype == DType::kFp32 ? 0 : y.elements() * sizeof(float);
}

absl::Status TransposedKernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                                   Context& context) const {
  const Tensor& x = inputs.at("x");
  Tensor& y = outputs.at("y");
  if (y.elements() == 0) return absl::OkStatus();
  // Narrower types are summed in FP32 and rounded once.
  Tensor sums = y.dtype() == DType::kFp32 ? y : context.buffers.Allocate({DType::kFp32, y.shape()});
  float* const data = sums.mutable_values<float>().data();

  if (x.elements() == 0) {
    const int64_t channels = y.shape()[1];
    const int64_t length = y.shape()[2];
    for (int64_t start = 0; start < y.elements(); start += channels * length) {
      FillWithBias(weights_.bias.values<float>().data(), channels,
                   {data + start, length, {0, length}});
    }
    if (y.dtype() != DType::kFp32) FromFp32(y.dtype(), data, y.buffer().get(), y.elements());
    return absl::OkStatus();
  }

  // A step that is never taken may be of any size, so keep it out of the arithmetic.
  Placement placement = placement_;
  if (x.shape()[2] == 1) placement.stride = 1;
  if (weights_.filter.taps == 1) placement.dilation = 1;
  return Convolution(weights_, placement, x, y, data).Run(context);
}

}  // namespace kiln
