#include "core/importer/burn/order.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace kiln {
namespace {

// A layer and the norms that follow it.
using LayerRun = std::vector<Layer>;

// "block.bn2" and "block.conv2" have the key "block.2". Empty if the path ends in no number.
std::string NumberKey(std::string_view path) {
  const size_t digits = path.find_last_not_of("0123456789") + 1;
  if (digits == path.size()) return "";
  // In a list, as "norms.2", the number is a segment of its own.
  const size_t name_end = digits > 1 && path[digits - 1] == '.' ? digits - 2 : digits;
  const size_t parent = path.rfind('.', name_end) + 1;
  return std::string(path.substr(0, parent)).append(path.substr(digits));
}

// Where a layer of this kind usually is, from 0 for the first.
int UsualPlace(const Layer& layer) {
  using enum Layer::Kind;
  if (layer.kind == kEmbedding) return 0;
  if (layer.kind == kConv1d || layer.kind == kConv2d || layer.kind == kConvTranspose1d) return 1;
  return layer.kind == kLinear || layer.is_norm() ? 3 : 2;
}

bool IsFreeFor(const LayerRun& run, const Layer& norm) {
  return run.size() == 1 && !run[0].is_norm() && run[0].out == norm.in;
}

// A struct often lists its norms apart from the layers that they follow.
std::vector<LayerRun> AttachNorms(std::vector<Layer> layers) {
  std::vector<LayerRun> runs;
  absl::flat_hash_map<std::string, size_t> numbered;
  for (Layer& layer : layers) {
    const std::string key = NumberKey(layer.path);
    if (!layer.is_norm()) {
      if (!key.empty()) numbered.try_emplace(key, runs.size());
      runs.push_back({std::move(layer)});
      continue;
    }
    const auto is_free = [&](const LayerRun& run) { return IsFreeFor(run, layer); };
    auto owner = runs.end();
    if (const auto same = numbered.find(key);
        same != numbered.end() && is_free(runs[same->second])) {
      owner = runs.begin() + static_cast<ptrdiff_t>(same->second);
    } else if (!runs.empty() && is_free(runs.back())) {
      owner = runs.end() - 1;
    } else {
      owner = std::ranges::find_if(runs, is_free);
    }
    (owner == runs.end() ? runs.emplace_back() : *owner).push_back(std::move(layer));
  }
  return runs;
}

}  // namespace

std::vector<Layer> OrderLayers(std::vector<Layer> layers, bool alphabetical) {
  if (alphabetical) {
    std::ranges::stable_sort(layers, [](const Layer& a, const Layer& b) {
      if (UsualPlace(a) != UsualPlace(b)) return UsualPlace(a) < UsualPlace(b);
      if (a.is_norm() != b.is_norm()) return b.is_norm();
      return strverscmp(a.path.c_str(), b.path.c_str()) < 0;
    });
  } else {
    std::ranges::stable_partition(layers,
                                  [](const Layer& layer) { return UsualPlace(layer) == 0; });
  }
  std::vector<Layer> ordered;
  for (LayerRun& run : AttachNorms(std::move(layers))) {
    std::ranges::move(run, std::back_inserter(ordered));
  }
  return ordered;
}

}  // namespace kiln
