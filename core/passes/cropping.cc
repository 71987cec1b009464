#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/graph/attributes.h"
#include "core/ops/conv/window_options.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// Slicing x copies it, which takes about as long as this many multiply-adds for each element.
constexpr double kWorkPerSlicedElement = 32;

// The windows of a 2-D pool that has no padding, and so reads no cell past the last window.
template <typename Message>
std::optional<Slides> UnpaddedWindows(const Message& pool) {
  if (pool.padding_same() || pool.ceil_mode() ||
      std::ranges::any_of(pool.padding(), [](int64_t cells) { return cells != 0; })) {
    return std::nullopt;
  }
  WindowOptions window = {
      .axes = 2,

      .kernel_size = ListOf(pool.kernel_size()),
      .stride = ListOf(pool.strides().empty() ? pool.kernel_size() : pool.strides())};
  if constexpr (requires { pool.dilation(); }) window.dilation = ListOf(pool.dilation());
  return window.slides();
}

std::optional<Slides> UnpaddedPool(const v1::Op& op) {
  if (op.has_max_pool2d()) return UnpaddedWindows(op.max_pool2d());
  return op.has_avg_pool2d() ? UnpaddedWindows(op.avg_pool2d()) : std::nullopt;
}

// Makes `conv` stop at the last cell that `pool` reads, by taking padding from its end. Returns the
// slices that must then run before it, where it has too little.
std::vector<Node> CropToPool(Graph& graph, Node& conv, const Node& pool, const Slides& pooled) {
  v1::Conv2d& attributes = *conv.op.mutable_conv2d();
  const Weight* weight = conv.weights.Find("weight");
  if (weight == nullptr || attributes.padding_same() || attributes.fusion().residual() ||
      attributes.channels_last() != IsChannelsLast(pool.op)) {
    return {};
  }
  const Shape filter = weight->spec.shape;
  Slides slides = WindowOptions{.axes = 2,
                                .kernel_size = {filter[2], filter[3]},
                                .stride = ListOf(attributes.stride()),
                                .dilation = ListOf(attributes.dilation()),
                                .padding = ListOf(attributes.padding())}
                      .slides();
  Value x = graph.values[conv.x()];
  Value y = graph.values[conv.y()];
  double made = 1;
  double read = 1;
  double kept = filter[1] * (attributes.has_groups() ? attributes.groups() : 1);
  for (int side = 0; side < 2; ++side) {
    const int axis = side + (attributes.channels_last() ? 1 : 2);
    const int64_t windows = graph.values[pool.y()].sizes[axis];
    if (windows <= 0 || x.sizes[axis] <= 0 || y.sizes[axis] <= 0) return {};
    made *= y.sizes[axis];
    y.sizes[axis] = pooled[side].Cells(windows);
    read *= y.sizes[axis];
    const int64_t end = slides[side].Cells(y.sizes[axis]) - slides[side].before;
    if (end <= 0) return {};
    slides[side].after = std::max<int64_t>(end - x.sizes[axis], 0);
    x.sizes[axis] = std::min(x.sizes[axis], end);
    kept *= x.sizes[axis];
  }
  const double copying = x == graph.values[conv.x()] ? 0 : kWorkPerSlicedElement * kept;
  if ((made - read) * weight->spec.elements() <= copying) return {};

  attributes.clear_padding();
  for (const Slide& slide : slides) attributes.add_padding(slide.before);
  for (const Slide& slide : slides) attributes.add_padding(slide.after);
  graph.values[conv.y()] = y;
  conv.notes.emplace_back("cropped to the pool");
  std::vector<Node> slices;
  for (int side = 0; side < 2; ++side) {
    const int axis = side + (attributes.channels_last() ? 1 : 2);
    Value sliced = graph.values[conv.x()];
    if (std::exchange(sliced.sizes[axis], x.sizes[axis]) == x.sizes[axis]) continue;
    Node slice = {.inputs = {{"x", conv.x()}},
                  .label = conv.label,
                  .notes = {"cropped to the pool"},
                  .outputs = {{"y", graph.AddValue(std::move(sliced))}}};
    slice.op.mutable_slice()->set_dim(axis);
    slice.op.mutable_slice()->set_end(x.sizes[axis]);
    conv.inputs.at("x") = slice.y();
    slices.push_back(std::move(slice));
  }
  return slices;
}

}  // namespace

void CropToPools(Graph& graph) {
  // By the result of the convolution that they go before.
  absl::flat_hash_map<int, std::vector<Node>> slices;
  {
    const Usage usage(graph);
    for (const Node& pool : graph.nodes) {
      const std::optional<Slides> pooled = UnpaddedPool(pool.op);
      Node* conv = pooled ? usage.SoleSource(pool.x()) : nullptr;
      if (conv == nullptr || !conv->op.has_conv2d()) continue;
      slices[conv->y()] = CropToPool(graph, *conv, pool, *pooled);
    }
  }
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const auto found = slices.find(node.y()); found != slices.end()) {
      for (Node& slice : found->second) graph.nodes.push_back(std::move(slice));
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace kiln
