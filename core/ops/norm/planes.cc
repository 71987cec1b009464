#include "core/ops/norm/planes.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/ops/norm/result_writer.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::norm {
namespace {

// In elements. Three tiles of FP32 about fill the first-level cache.
constexpr int64_t kTile = 4096;

// Bounds the arrays of ForwardSmall().
constexpr int64_t kMostTilePlanes = 256;

// Some whole planes that lie together, or a part of one.
struct Tile {
  int64_t count() const { return planes * length; }

  int64_t offset;
  int64_t channel;  // Of the first plane.
  int64_t planes;
  int64_t length;  // Of each.
};

// x as [samples, channels, length], divided into sets of planes that share their statistics.
struct Planes {
  Planes(const Tensor& x, int64_t group_count, bool whole_batch)
      : samples(x.shape()[0]),
        channels(x.shape()[1]),
        length(x.elements() / (samples * channels)),
        groups(group_count),
        set_channels(channels / groups),
        set_samples(whole_batch ? samples : 1),
        sets(whole_batch ? groups : samples * groups),
        tile_planes(std::max<int64_t>(kTile / length, 1)) {}

  // Tiles the channels [begin, end) of one sample.
  template <typename Visit>
  void ForEachTile(int64_t sample, int64_t begin, int64_t end, Visit visit) const {
    for (int64_t channel = begin; channel < end; channel += tile_planes) {
      for (int64_t start = 0; start < length; start += kTile) {
        visit(Tile{.offset = (sample * channels + channel) * length + start,
                   .channel = channel,
                   .planes = std::min(tile_planes, end - channel),
                   .length = std::min(kTile, length - start)});
      }
    }
  }

  template <typename Visit>
  void ForEachTile(int64_t set, Visit visit) const {
    const int64_t channel = set % groups * set_channels;
    for (int64_t sample = set / groups, end = sample + set_samples; sample < end; ++sample) {
      ForEachTile(sample, channel, channel + set_channels, visit);
    }
  }

  // Of whole sets. 0 if a set is not contiguous.
  int64_t SetsInATile() const {
    return set_samples == 1 ? std::min(kMostTilePlanes, tile_planes) / set_channels : 0;
  }

  Statistics Measure(int64_t set, Fp32Reader& x) const {
    Moments moments;
    ForEachTile(set,
                [&](Tile tile) { moments.Add(x.Read(tile.offset, tile.count()), tile.count()); });
    return moments.statistics();
  }

  // What Burn 0.11 took for the variance. It is NaN if any element is negative.
  double MeanOfRoots(int64_t set, Fp32Reader& x) const {
    double sum = 0;
    ForEachTile(set, [&](Tile tile) {
      for (const float value : std::span(x.Read(tile.offset, tile.count()), tile.count())) {
        sum += std::sqrt(value);
      }
    });
    return sum / (set_samples * set_channels * length);
  }

  const int64_t samples, channels, length;
  const int64_t groups, set_channels, set_samples, sets;
  const int64_t tile_planes;
};

void Forward(const Args& args, const Planes& planes, int64_t begin, int64_t end) {
  Fp32Reader source(args.x, kTile, args.context.buffers);
  ResultWriter sink(args, kTile);
  Affines f(std::min(planes.tile_planes, planes.set_channels));
  for (int64_t set = begin; set < end; ++set) {
    const Affine h = args.norm.Normalizer(args.Resolve(set, [&] {
      Statistics statistics = planes.Measure(set, source);
      if (args.norm.variance_from_sqrt) statistics.variance = planes.MeanOfRoots(set, source);
      return statistics;
    }));
    planes.ForEachTile(set, [&](Tile tile) {
      for (int64_t i = 0; i < tile.planes; ++i) {
        f.Set(i, h.Then(args.Gamma(tile.channel + i), args.Beta(tile.channel + i)));
      }
      const float* x = source.Read(tile.offset, tile.count());
      sink.Write(tile.offset, tile.count(),
                 [&](Output y) { ApplyToPlanes(f, 0, tile.planes, tile.length, x, y); });
    });
  }
}

// As Forward(), for sets of one sample that are small enough to share a tile. Each step is taken
// for the whole tile, so that no set waits for its sums or its square root.
void ForwardSmall(const Args& args, const Planes& planes, int64_t begin, int64_t end) {
  Fp32Reader source(args.x, kTile, args.context.buffers);
  ResultWriter sink(args, kTile);
  const int64_t set_size = planes.set_channels * planes.length;
  const int64_t tile_sets = planes.SetsInATile();
  std::vector<Statistics> storage(tile_sets);
  Affines f(tile_sets * planes.set_channels);
  int64_t channel = begin % planes.groups * planes.set_channels;
  for (int64_t start = begin; start < end; start += tile_sets) {
    const std::span sets(storage.data(), std::min(tile_sets, end - start));
    const int64_t count = std::ssize(sets) * set_size;
    const float* x = source.Read(start * set_size, count);
    if (args.given_variance == nullptr) MeasureRows(x, set_size, /*centered=*/true, sets);
    int64_t plane = 0;
    for (int64_t i = 0; i < std::ssize(sets); ++i) {
      const Affine h = args.norm.Normalizer(args.Resolve(start + i, [&] { return sets[i]; }));
      for (int64_t left = planes.set_channels; left > 0; --left, ++channel) {
        f.Set(plane++, h.Then(args.Gamma(channel), args.Beta(channel)));
      }
      if (channel == planes.channels) channel = 0;
    }
    sink.Write(start * set_size, count,
               [&](Output y) { ApplyToPlanes(f, 0, plane, planes.length, x, y); });
  }
}

// With nothing to measure, this goes through the planes [begin, end) in the order of memory.
void ForwardFolded(const Args& args, const Planes& planes, int64_t begin, int64_t end) {
  Fp32Reader source(args.x, kTile, args.context.buffers);
  ResultWriter sink(args, kTile);
  const auto apply = [&](Tile tile) {
    const float* x = source.Read(tile.offset, tile.count());
    sink.Write(tile.offset, tile.count(), [&](Output y) {
      ApplyToPlanes(*args.folded, tile.channel, tile.planes, tile.length, x, y);
    });
  };
  for (int64_t sample = begin / planes.channels; sample * planes.channels < end; ++sample) {
    const int64_t first = sample * planes.channels;
    planes.ForEachTile(sample, std::max<int64_t>(begin - first, 0),
                       std::min(end - first, planes.channels), apply);
  }
}

void Backward(const Args& args, const Planes& planes, int64_t begin, int64_t end,
              ChannelSums& sums) {
  Fp32Reader x_source(args.x, kTile, args.context.buffers);
  Fp32Reader dy_source(*args.diff_y, kTile, args.context.buffers);
  ResultWriter sink(args, kTile);
  const double share = 1.0 / (planes.set_samples * planes.set_channels * planes.length);
  for (int64_t set = begin; set < end; ++set) {
    const Statistics statistics = args.Resolve(set, [&] { return planes.Measure(set, x_source); });
    const Affine h = args.norm.Normalizer(statistics);
    GradientSums means;  // Of dy * gamma, over the set.
    planes.ForEachTile(set, [&](Tile tile) {
      const float* x = x_source.Read(tile.offset, tile.count());
      const float* dy = dy_source.Read(tile.offset, tile.count());
      for (int64_t i = 0, c = tile.channel; i < tile.count(); i += tile.length, ++c) {
        const GradientSums plane = SumGradient(h, x + i, dy + i, tile.length);
        sums.first[c] += plane.dy;
        sums.second[c] += plane.dy_h;
        means.Add(plane, args.Gamma(c) * share);
      }
    });
    means.dy_h *= args.norm.DivisorSlope(statistics.variance);
    planes.ForEachTile(set, [&](Tile tile) {
      const float* x = x_source.Read(tile.offset, tile.count());
      const float* dy = dy_source.Read(tile.offset, tile.count());
      sink.Write(tile.offset, tile.count(), [&](Output dx) {
        for (int64_t i = 0, c = tile.channel; i < tile.count(); i += tile.length, ++c) {
          if (args.norm.use_global_stats) {
            Apply({.scale = h.scale * args.Gamma(c)}, nullptr, nullptr, dy + i, dx + i,
                  tile.length);
          } else {
            Backpropagate(h, args.Gamma(c), means, x + i, dy + i, dx + i, tile.length);
          }
        }
      });
    });
  }
}

void Normalize(const Args& args, const Planes& planes) {
  if (args.norm.backward()) {
    ParallelSum(args, planes.sets, planes.channels,
                [&](int64_t begin, int64_t end, ChannelSums& sums) {
                  Backward(args, planes, begin, end, sums);
                })
        .StoreAsGradients(args);
  } else if (args.folded != nullptr) {
    ParallelFor(args.threads(), planes.samples * planes.channels,
                [&](int64_t begin, int64_t end) { ForwardFolded(args, planes, begin, end); });
  } else {
    const bool small = planes.SetsInATile() > 1 && !args.norm.variance_from_sqrt;
    const auto forward = small ? ForwardSmall : Forward;
    ParallelFor(args.threads(), planes.sets,
                [&](int64_t begin, int64_t end) { forward(args, planes, begin, end); });
  }
}

}  // namespace

Scratch PlaneScratch(const Attributes& norm, const TensorSpec& x, int64_t channels) {
  constexpr size_t kTileBytes = kTile * sizeof(float);
  if (norm.backward()) {
    return {.per_thread = 3 * kTileBytes, .shared = ParallelSumBytes(x.elements(), channels)};
  }
  return {.per_thread = 2 * kTileBytes + sizeof(Statistics) * kMostTilePlanes +
                        sizeof(Affine) * std::clamp(channels, kMostTilePlanes, kTile)};
}

void NormalizeGroups(const Args& args, int64_t groups) {
  Normalize(args, Planes(args.x, groups, /*whole_batch=*/false));
}

void NormalizeChannels(const Args& args) {
  Normalize(args, Planes(args.x, args.x.shape()[1], /*whole_batch=*/true));
}

}  // namespace kiln::norm
