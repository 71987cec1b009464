#include "core/importer/burn/layers.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/importer/burn/guess.h"
#include "core/importer/manifest_writer.h"

namespace kiln {
namespace {

using Kind = Layer::Kind;

// What GuessModule() may say, and the likeliest layer that it then is.
constexpr std::pair<std::string_view, Kind> kLikeliest[] = {
    {"Embedding", Kind::kEmbedding},
    {"Linear", Kind::kLinear},
    {"Conv1d", Kind::kConv1d},
    {"Conv2d", Kind::kConv2d},
    {"ConvTranspose1d", Kind::kConvTranspose1d},
    {"BatchNorm", Kind::kBatchNorm},
    {"LayerNorm", Kind::kLayerNorm},
    {"RmsNorm", Kind::kRmsNorm},
    {"GroupNorm", Kind::kGroupNorm},
    {"InstanceNorm", Kind::kInstanceNorm}};

// A layer of one weight and perhaps a bias, or a norm. `guess` is from GuessModule().
Layer SimpleLayer(std::string path, const std::string& guess, const Tensor& weight,
                  const Tensor* bias) {
  const std::string first = guess.substr(0, guess.find_first_of(" ,"));
  Layer layer = {.path = std::move(path),
                 .name = guess,
                 .doubtful = first != guess,
                 .shape = weight.shape(),
                 .bias = bias != nullptr};
  const auto* known =
      std::ranges::find(kLikeliest, first, &std::pair<std::string_view, Kind>::first);
  if (known == std::end(kLikeliest) || layer.shape.empty() || weight.elements() == 0) return layer;
  layer.kind = known->second;
  const Shape& shape = layer.shape;
  if (layer.is_norm()) {
    layer.in = layer.out = weight.elements();
  } else if (shape.size() == 2) {
    layer.transposed = layer.bias && shape[0] != shape[1] && bias->elements() == shape[0];
    layer.in = shape[layer.transposed ? 1 : 0];
    layer.out = shape[layer.transposed ? 0 : 1];
    if (layer.doubtful && absl::StrContains(absl::AsciiStrToLower(layer.path), "emb")) {
      layer.kind = Kind::kEmbedding;
    }
  } else if (layer.kind == Kind::kConvTranspose1d) {
    layer.groups = layer.bias ? std::max<int64_t>(bias->elements() / shape[1], 1) : 1;
    layer.in = shape[0];
    layer.out = shape[1] * layer.groups;
  } else {
    layer.in = shape[1];
    layer.out = shape[0];
  }
  return layer;
}

// Finds layers by the names of their fields.
class NamedLayers {
 public:
  explicit NamedLayers(const Record& record) : record_(record) { Visit(record.root(), "."); }

  std::vector<Layer> Take() && { return std::move(layers_); }

 private:
  const Tensor* At(const std::string& path, std::string_view name) const {
    const RecordTensor* found = record_.Find(JoinPath(path, name));
    return found == nullptr ? nullptr : &found->tensor;
  }

  // The shape of the matrix `name`.weight, if there is one.
  std::optional<Shape> Matrix(const std::string& path, const std::string& name) const {
    const Tensor* weight = At(path, name + ".weight");
    if (weight == nullptr || weight->spec().rank() != 2 || weight->elements() == 0) return {};
    return weight->shape();
  }

  // A module that is made of others, and that one op runs.
  std::optional<Layer> Composite(const RecordNode& node, const std::string& path) const {
    const std::string guess = GuessModule(record_, node);
    const auto is = [&](const RecordNode* part, std::string_view kind) {
      return part != nullptr && GuessModule(record_, *part) == kind;
    };
    Layer layer = {.path = path, .name = guess};
    std::string first;
    if (guess == "MultiHeadAttention") {
      layer.kind = Kind::kAttention;
      first = "query";
    } else if (guess == "Lstm") {
      layer.kind = Kind::kLstm;
      first = "input_gate.input_transform";
    } else if (is(node.Find("forward"), "Lstm") && is(node.Find("reverse"), "Lstm")) {
      layer = {Kind::kBiLstm, path, "BiLstm"};
      first = "forward.input_gate.input_transform";
    } else if (const RecordNode* stack = node.Find("layers");
               stack != nullptr && !stack->children().empty() &&
               is(&stack->children().front(), "TransformerEncoderLayer") &&
               record_.Under(path).size() == record_.Under(JoinPath(path, "layers")).size()) {
      layer = {Kind::kEncoder, path, "TransformerEncoder"};
      layer.depth = static_cast<int64_t>(stack->children().size());
      first = "layers.0.mha.query";
    }
    const std::optional<Shape> shape = first.empty() ? std::nullopt : Matrix(path, first);
    if (!shape) return std::nullopt;
    layer.shape = *shape;
    layer.bias = At(path, first + ".bias") != nullptr;
    // An LSTM's hidden transform is square, so it tells its input transform's layout.
    const std::optional<Shape> hidden =
        Matrix(path, JoinPath(first.substr(0, first.rfind('.')), "hidden_transform"));
    layer.transposed = hidden && (*hidden)[0] != (*shape)[1];
    layer.in = (*shape)[layer.transposed ? 1 : 0];
    layer.out = (*shape)[layer.transposed ? 0 : 1] * (layer.kind == Kind::kBiLstm ? 2 : 1);
    return layer;
  }

  // A feed-forward has the same two fields, but its second layer undoes the first one's shape, and
  // it has biases and a field for its dropout.
  std::optional<Layer> SwiGlu(const RecordNode& node, const std::string& path) const {
    const std::optional<Shape> shape = Matrix(path, "linear_inner");
    if (!shape || shape != Matrix(path, "linear_outer") || node.children().size() != 2) return {};
    const Tensor* bias = At(path, "linear_inner.bias");
    const bool doubtful = StoresOnlyPaths(record_.format()) && (*shape)[0] == (*shape)[1];
    if (doubtful && bias != nullptr) return std::nullopt;
    Layer layer = SimpleLayer(JoinPath(path, "linear_inner"), "Linear",
                              *At(path, "linear_inner.weight"), bias);
    layer.name = doubtful ? "SwiGlu or PositionWiseFeedForward" : "SwiGlu";
    layer.doubtful = doubtful;
    layer.outer_path = JoinPath(path, "linear_outer");
    return layer;
  }

  // Whether `node` was one layer.
  bool TakeWhole(const RecordNode& node, const std::string& path) {
    std::optional<Layer> layer = Composite(node, path);
    if (!layer) layer = SwiGlu(node, path);
    if (layer) {
      layers_.push_back(*std::move(layer));
      return true;
    }
    const std::string guess = GuessModule(record_, node);
    // These are plain layers side by side.
    if (guess.empty() || guess.starts_with("PositionWise") || guess == "TransformerEncoderLayer") {
      return false;
    }
    const std::string inner =
        IsNestedInstanceNorm(record_, node) ? JoinPath(path, "group_norm") : path;
    const Tensor* weight = At(inner, "weight");
    const Tensor* bias = At(inner, weight != nullptr ? "bias" : "beta");
    if (weight == nullptr) weight = At(inner, "gamma");
    if (weight != nullptr) {
      layers_.push_back(SimpleLayer(inner, guess, *weight, bias));
    } else {
      layers_.push_back({.path = path, .name = guess});
    }
    return true;
  }

  void Visit(const RecordNode& node, const std::string& path) {
    if (const auto* index = node.As<RecordNode::TensorIndex>()) {
      const Tensor& tensor = record_.tensors()[index->index].tensor;
      if (!IsFloat(tensor.dtype())) return;
      layers_.push_back({.path = path, .name = "tensor " + FormatShape(tensor.shape())});
      return;
    }
    if (node.children().empty() || TakeWhole(node, path)) return;
    const bool is_list = node.As<RecordNode::List>() != nullptr;
    size_t index = 0;
    for (const RecordNode& child : node.children()) {
      Visit(child, JoinPath(path, is_list ? absl::StrCat(index++) : child.key));
    }
  }

  const Record& record_;
  std::vector<Layer> layers_;
};

using Tensors = std::span<const RecordTensor>;
using Shapes = std::vector<Shape>;

// How many times over `tensors` starts with tensors of these shapes.
size_t CountRepeats(Tensors tensors, const Shapes& pattern, size_t most) {
  size_t matched = 0;
  while (matched < std::min(tensors.size(), most * pattern.size()) &&
         tensors[matched].tensor.shape() == pattern[matched % pattern.size()]) {
    ++matched;
  }
  return matched / pattern.size();
}

// A module that is made of others, from the shapes that start `tensors`, and how many it takes.
std::optional<std::pair<Layer, size_t>> CompositeAtFront(Tensors tensors) {
  const Shape& first = tensors[0].tensor.shape();
  if (first.size() != 2 || tensors[0].tensor.elements() == 0) return std::nullopt;
  const int64_t in = first[0];
  const int64_t out = first[1];
  Layer layer = {.path = tensors[0].path, .in = in, .out = out, .shape = first};
  if (in == out && tensors.size() > 8 && tensors[8].tensor.spec().rank() == 2) {
    const int64_t inner = tensors[8].tensor.shape()[1];
    const Shape row = {in};
    const Shapes block = {first,       row,     first,       row, first, row, first, row,
                          {in, inner}, {inner}, {inner, in}, row, row,   row, row,   row};
    if (const size_t depth = CountRepeats(tensors, block, tensors.size()); depth > 0) {
      layer.kind = Kind::kEncoder;
      layer.name = "TransformerEncoder";
      layer.depth = static_cast<int64_t>(depth);
      return std::pair(layer, depth * block.size());
    }
  }
  for (const Shapes& gate : {Shapes{first, {out}, {out, out}, {out}}, Shapes{first, {out, out}}}) {
    const size_t directions = CountRepeats(tensors, gate, 8) / 4;
    if (directions == 0) continue;
    layer.kind = directions == 2 ? Kind::kBiLstm : Kind::kLstm;
    layer.name = directions == 2 ? "BiLstm" : "Lstm";
    layer.out = out * static_cast<int64_t>(directions);
    layer.bias = gate.size() == 4;
    return std::pair(layer, directions * 4 * gate.size());
  }
  return std::nullopt;
}

// Without names, a SwiGlu is two linear layers of which the second cannot read the first.
std::vector<Layer> PairSwiGlus(std::vector<Layer> layers) {
  std::vector<Layer> paired;
  for (Layer& layer : layers) {
    Layer* last = paired.empty() ? nullptr : &paired.back();
    if (last != nullptr && last->kind == Kind::kLinear && layer.kind == Kind::kLinear &&
        last->outer_path.empty() && last->shape == layer.shape && last->bias == layer.bias &&
        layer.in != layer.out) {
      last->name = "SwiGlu";
      last->doubtful = false;
      last->outer_path = layer.path;
    } else {
      paired.push_back(std::move(layer));
    }
  }
  return paired;
}

std::vector<Layer> PositionalLayers(Tensors tensors) {
  std::vector<Layer> layers;
  while (!tensors.empty()) {
    if (auto composite = CompositeAtFront(tensors)) {
      layers.push_back(std::move(composite->first));
      tensors = tensors.subspan(composite->second);
      continue;
    }
    const auto [guess, count] = GuessModuleAtFront(tensors);
    const Tensor& weight = tensors[0].tensor;
    if (IsFloat(weight.dtype())) {
      layers.push_back(SimpleLayer(tensors[0].path,
                                   guess.empty() ? "tensor " + FormatShape(weight.shape()) : guess,
                                   weight, count > 1 ? &tensors[1].tensor : nullptr));
    }
    tensors = tensors.subspan(count);
  }
  // With no names to go by, leading matrices without a bias are embedding tables if they are tall,
  // or if they cannot read the previous one's output.
  int64_t width = 0;
  for (Layer& layer : layers) {
    if (layer.kind != Kind::kLinear || layer.bias || &layer == &layers.back()) break;
    if (width == 0 ? layer.in <= layer.out : layer.in == width) break;
    layer.kind = Kind::kEmbedding;
    width = layer.out;
  }
  return PairSwiGlus(std::move(layers));
}

std::string ActivationUnder(const Record& record, const RecordNode& node) {
  if (node.As<RecordNode::Nil>() != nullptr) {
    std::string name = absl::AsciiStrToLower(node.key);
    if (name == "leakyrelu") name = "leaky_relu";
    for (const std::string_view op : {"relu", "leaky_relu", "gelu", "silu", "tanh", "sigmoid"}) {
      if (name == op) return name;
    }
  }
  // What is inside a module of Burn's own says nothing of what comes between modules.
  if (!GuessModule(record, node).empty()) return "";
  for (const RecordNode& child : node.children()) {
    if (std::string found = ActivationUnder(record, child); !found.empty()) return found;
  }
  return "";
}

}  // namespace

std::vector<Layer> FindLayers(const Record& record) {
  return record.positional() ? PositionalLayers(record.tensors()) : NamedLayers(record).Take();
}

std::string FindActivation(const Record& record) { return ActivationUnder(record, record.root()); }

}  // namespace kiln
