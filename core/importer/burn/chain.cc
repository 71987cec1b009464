#include "core/importer/burn/chain.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/importer/burn/example_roles.h"
#include "core/importer/burn/image_size.h"
#include "core/importer/burn/layer_op.h"
#include "core/importer/burn/layers.h"
#include "core/importer/burn/linear_layouts.h"
#include "core/importer/burn/order.h"
#include "core/record/formats/burn_types.h"

namespace kiln {
namespace {

// The axes of a value, after its batch.
enum class Form : uint8_t {
  kRow,       // [width]
  kSequence,  // [length, width]
  kSignal,    // [width, length]
  kImage,     // [width, rows, columns]
};

// What a layer must read. Nothing, if it takes more than one form.
std::optional<Form> FormFor(const Layer& layer) {
  using enum Layer::Kind;
  if (layer.kind == kConv2d) return Form::kImage;
  if (layer.kind == kConv1d || layer.kind == kConvTranspose1d) return Form::kSignal;
  if (layer.kind >= kLstm && layer.kind <= kEncoder) return Form::kSequence;
  return std::nullopt;
}

bool IsChannelsFirst(Form form) { return form == Form::kSignal || form == Form::kImage; }

bool IsPositionTable(const Layer& layer) {
  const std::string path = absl::AsciiStrToLower(layer.path);
  for (const std::string_view word : absl::StrSplit(path, absl::ByAnyChar("._"))) {
    if (word == "pos" || word.starts_with("posit")) return true;
  }
  return false;
}

class Chain {
 public:
  Chain(std::vector<Layer> layers, Origin origin, std::string activation,
        std::optional<ExampleRoles> example, ManifestWriter& writer)
      : waiting_(std::move(layers)),
        origin_(std::move(origin)),
        activation_(std::move(activation)),
        example_(std::move(example)),
        writer_(writer) {}

  // Returns the layers that did not fit into the chain.
  std::vector<Layer> Write() && {
    waiting_.front().kind == Layer::Kind::kEmbedding ? WriteEmbeddings() : WriteInput();
    // Each step takes the first layer that can follow, and searches no further than this for it.
    constexpr size_t kLookAhead = 64;
    std::span<Layer> rest = waiting_;
    for (size_t index = 0; index < std::min(rest.size(), kLookAhead);) {
      if (const std::optional<Layer> layer = Fit(rest[index])) {
        std::ranges::rotate(rest.first(index + 1), rest.begin() + static_cast<ptrdiff_t>(index));
        rest = rest.subspan(1);
        WriteLayer(*layer);
        index = 0;
      } else {
        ++index;
      }
    }
    writer_.Output(example_ ? example_->output : "y");
    return {rest.begin(), rest.end()};
  }

 private:
  void WriteInput() {
    const Layer& first = waiting_.front();
    width_ = first.in;
    // Linear layers and norms take the form of the first layer after them that needs one.
    const auto shaping = std::ranges::find_if(
        waiting_, [](const Layer& layer) { return FormFor(layer).has_value(); });
    const Form later = shaping == waiting_.end() ? Form::kRow : *FormFor(*shaping);
    if (first.kind == Layer::Kind::kGroupNorm || first.kind == Layer::Kind::kInstanceNorm) {
      form_ = later == Form::kImage ? later : Form::kSignal;
    } else if (FormFor(first) || first.kind == Layer::Kind::kBatchNorm) {
      form_ = later;
    } else {
      form_ = later == Form::kRow || later == Form::kImage ? Form::kRow : Form::kSequence;
    }
    if (example_) return WriteInputLike(*example_->x);
    image_ = GuessImageSize(waiting_, std::nullopt);
    const std::array<int64_t, 2> sides = image_ ? image_->sides : std::array<int64_t, 2>{-1, -1};
    std::vector<ManifestWriter::Axis> axes = {{-1, "batch"}, {width_}};
    if (form_ == Form::kSequence) axes.insert(axes.begin() + 1, {-1, "length"});
    if (form_ == Form::kSignal) axes.push_back({-1, "length"});
    if (form_ == Form::kImage) axes.insert(axes.end(), {{sides[0]}, {sides[1]}});
    writer_.Assume(image_ ? "the input's shape. This size leads to the width of the first linear "
                            "layer, with the padding and the pools below."
                          : "the input's shape.");
    writer_.Input("x", DType::kFp32, axes);
  }

  // Declares the example's sizes, and brings its axes into the form that the first layer reads.
  void WriteInputLike(const RecordTensor& x) {
    Shape shape = x.tensor.shape();
    const size_t rank = shape.size();
    const size_t wanted = form_ == Form::kImage ? 4 : 3;
    std::string op;
    if (!IsChannelsFirst(form_)) {
      if (rank > 2 && shape.back() != width_) op = "flatten {}";
      form_ = rank == 3 && op.empty() ? Form::kSequence : Form::kRow;
    } else if (rank == wanted - 1) {
      op = "unsqueeze { dim: 1 }";
    } else if (rank == wanted && shape[1] != width_ && shape.back() == width_) {
      op = rank == 4 ? "permute { axes: [0, 3, 1, 2] }" : "transpose { dims: [1, 2] }";
    }
    std::vector<ManifestWriter::Axis> axes = {{-1, "batch"}};
    for (size_t axis = 1; axis < rank; ++axis) axes.push_back({shape[axis]});
    const bool flattens = std::ranges::count(waiting_, Layer::Kind::kLinear, &Layer::kind) > 0;
    if (form_ == Form::kSequence) axes[1] = {-1, "length"};
    if (form_ == Form::kSignal && op.empty() && !flattens) axes.back() = {-1, "length"};
    if (op.starts_with("permute")) shape.pop_back();
    if (form_ == Form::kImage) {
      image_ = GuessImageSize(waiting_, std::array{shape[shape.size() - 2], shape.back()});
    }
    writer_.Assume("that the input is not scaled, and which of the example's sizes may vary.");
    writer_.Input(x.path, DType::kFp32, axes);
    if (!op.empty()) WriteGuess("how the input reaches the first layer.", std::move(op));
  }

  // Declares the next input of token ids, and returns its name.
  std::string WriteIds(const Layer& table) {
    const size_t index = ids_.size();
    const bool given = example_ && index < example_->ids.size();
    ids_.push_back(given        ? example_->ids[index]->path
                   : index == 0 ? "tokens"
                                : absl::StrCat("tokens", index + 1));
    writer_.Assume(absl::StrCat("the shape of this input, whose ids are below ", table.in, "."));
    writer_.Input(ids_.back(), given ? example_->ids[index]->tensor.dtype() : DType::kInt64,
                  {{-1, "batch"}, {-1, "length"}});
    return ids_.back();
  }

  // Tables of one width are added, unless the next layer reads them side by side.
  void WriteEmbeddings() {
    const auto end = std::ranges::find_if(
        waiting_, [](const Layer& layer) { return layer.kind != Layer::Kind::kEmbedding; });
    std::ranges::stable_partition(waiting_.begin(), end, std::not_fn(IsPositionTable));
    form_ = Form::kSequence;
    width_ = waiting_.front().out;
    int64_t together = 0;
    for (auto table = waiting_.begin(); table != end; ++table) together += table->out;
    const bool joined = end != waiting_.end() && end->in == together;
    const auto used = joined ? end : std::find_if(waiting_.begin(), end, [&](const Layer& table) {
      return table.out != width_;
    });
    for (auto table = waiting_.begin(); table != used; ++table) {
      WriteEmbedding(*table, table - waiting_.begin(), joined);
    }
    if (joined) width_ = together;
    waiting_.erase(waiting_.begin(), used);
  }

  void WriteEmbedding(const Layer& table, int64_t index, bool joined) {
    const std::string before = index == 0 ? "" : writer_.Latest(absl::StrCat("embedded", index));
    ManifestWriter::Node node = {"", table.path, "embedding {}"};
    if (index > 0 && !joined && (IsPositionTable(table) || origin_.positional)) {
      writer_.Assume("that the next table is of positions, which count from 0.");
      writer_.Add({"", "", "positions {}", {{"x", ids_.front()}}});
    } else {
      node.inputs.emplace_back("x", WriteIds(table));
    }
    WriteNode(OpFor(table, origin_), std::move(node));
    if (index == 0) return;
    writer_.Assume(joined ? "that the embeddings are joined, in this order."
                          : "that the embeddings are added, and not scaled.");
    if (joined) {
      const std::string after = writer_.Latest(absl::StrCat("table", index + 1));
      writer_.Add({"", "", "cat { dim: 2 }", {{"x", before}, {"x1", after}}});
    } else {
      writer_.Add({"", "", "add {}", {{"other", before}}});
    }
  }

  // `layer` as it would have to be to read the latest value, if it can.
  std::optional<Layer> Fit(Layer layer) const {
    using enum Layer::Kind;
    if (layer.kind == kEmbedding) return std::nullopt;
    if (layer.kind == kLinear) {
      const bool flattens = IsChannelsFirst(form_) && layer.in % width_ == 0;
      return flattens || layer.in == width_ ? std::optional(layer) : std::nullopt;
    }
    if (layer.kind == kConv1d && layer.doubtful && layer.in != width_ && layer.out == width_ &&
        layer.in > 1) {
      layer.kind = kConvTranspose1d;
      std::swap(layer.in, layer.out);
    }
    // A weight that has one input channel may be for as many groups as there are channels.
    if ((layer.kind == kConv1d || layer.kind == kConv2d) && layer.in == 1 &&
        layer.out % width_ == 0) {
      layer.groups = layer.in = width_;
    }
    if (layer.kind == kLayerNorm && layer.doubtful && IsChannelsFirst(form_)) {
      layer.kind = kGroupNorm;
    }
    bool fits = true;
    if (const std::optional<Form> form = FormFor(layer)) {
      fits = form_ != Form::kRow && (form == Form::kImage) == (form_ == Form::kImage);
    } else if (layer.kind == kGroupNorm || layer.kind == kInstanceNorm) {
      fits = form_ != Form::kRow;
    } else if (layer.kind != kBatchNorm) {
      fits = form_ != Form::kImage;
    }
    return fits && layer.in == width_ ? std::optional(layer) : std::nullopt;
  }

  void WriteNode(const LayerOp& op, ManifestWriter::Node node) {
    for (const std::string& remark : op.remarks) writer_.Comment(remark);
    if (!op.assumed.empty()) writer_.Assume(op.assumed + ".");
    node.op = op.text;
    writer_.Add(std::move(node));
  }

  void WriteGuess(std::string_view assumed, std::string op) {
    writer_.Assume(assumed);
    writer_.Add({.op = std::move(op)});
  }

  // Writes the ops without weights that usually come between the last layer and `next`.
  void WriteBetween(const Layer& next) {
    using enum Layer::Kind;
    if (last_ == kLinear || (last_ >= kConv1d && last_ <= kConvTranspose1d)) {
      WriteGuess(activation_.empty() ? "an activation here."
                                     : "an activation here. A field is named for this one.",
                 OpText(activation_.empty() ? "relu" : activation_));
    }
    using enum GuessedImage::Pools;
    if (last_ == kConv2d && image_ &&
        (image_->pools == kAfterEach || (image_->pools == kAfterLast && next.kind == kLinear))) {
      if (origin_.minor < 18) writer_.Comment("Before 0.18, Burn's default strides were 1.");
      WriteGuess("a pool here.", "max_pool2d { kernel_size: [2, 2] strides: [2, 2] }");
    }
  }

  void WriteFlatten(int64_t cells) {
    if (form_ == Form::kSignal) {
      WriteGuess("a pool to the length that the next layer reads.",
                 OpText("adaptive_avg_pool1d", {absl::StrCat("output_size: ", cells)}));
    } else if (!image_) {
      auto rows = static_cast<int64_t>(std::sqrt(cells));
      while (cells % rows != 0) --rows;
      WriteGuess("a pool to the size that the next layer reads.",
                 OpText("adaptive_avg_pool2d",
                        {absl::StrCat("output_size: [", rows, ", ", cells / rows, "]")}));
    }
    writer_.Add({.op = "flatten {}"});
    form_ = Form::kRow;
  }

  // Brings the latest value into the form that `layer` reads.
  void WriteReshaping(const Layer& layer) {
    using enum Layer::Kind;
    if (layer.kind == kLinear && IsChannelsFirst(form_)) return WriteFlatten(layer.in / width_);
    if (form_ == Form::kRow || form_ == Form::kImage || layer.kind == kBatchNorm) return;
    const bool grouped = layer.kind == kGroupNorm || layer.kind == kInstanceNorm;
    const Form form = FormFor(layer).value_or(grouped ? Form::kSignal : Form::kSequence);
    if (std::exchange(form_, form) != form) writer_.Add({.op = "transpose { dims: [1, 2] }"});
  }

  void WriteLayer(const Layer& layer) {
    using enum Layer::Kind;
    ManifestWriter::Node node = {.weights = layer.path};
    if ((layer.kind == kAttention || layer.kind == kEncoder) && (!example_ || example_->mask)) {
      const std::string mask = example_ ? example_->mask->path : "mask_pad";
      if (!std::exchange(masked_, true)) {
        writer_.Assume("a mask, which is true where a sequence is padded.");
        writer_.Input(mask, DType::kBool, {{-1, "batch"}, {-1, "length"}});
      }
      node.inputs.emplace_back("mask_pad", mask);
    }
    if (!layer.is_norm()) {
      WriteBetween(layer);
      writer_.Section("");
      last_ = layer.kind;
    }
    WriteReshaping(layer);
    width_ = layer.out;
    if (!layer.outer_path.empty()) return WriteSwiGlu(layer);
    // Along a sequence, a convolution must keep the length that its mask and its tags have.
    const bool padded = layer.kind == kConv1d || (image_ && image_->padded);
    WriteNode(OpFor(layer, origin_, {form_ == Form::kSequence, padded}), std::move(node));
  }

  void WriteSwiGlu(const Layer& layer) {
    const std::string x = writer_.Latest(absl::StrCat("swiglu", ++swiglus_, ".x"));
    const std::string gate = absl::StrCat("swiglu", swiglus_, ".gate");
    const LayerOp op = OpFor(layer, origin_);
    writer_.Comment("SwiGlu: silu(linear_inner(x)) * linear_outer(x).");
    WriteNode(op, {.weights = layer.path});
    writer_.Add({gate, "", "silu {}"});
    writer_.Add({"", layer.outer_path, op.text, {{"x", x}}});
    writer_.Add({"", "", "mul {}", {{"other", gate}}});
    last_ = Layer::Kind::kOther;
  }

  std::vector<Layer> waiting_;
  const Origin origin_;
  const std::string activation_;
  const std::optional<ExampleRoles> example_;
  ManifestWriter& writer_;
  std::optional<GuessedImage> image_;

  // Of the latest value.
  Form form_ = Form::kRow;
  int64_t width_ = 0;
  // The latest layer that is not a norm.
  Layer::Kind last_ = Layer::Kind::kOther;
  bool masked_ = false;
  // The names of the inputs of token ids.
  std::vector<std::string> ids_;
  int swiglus_ = 0;
};

void WriteLeftOut(const std::vector<Layer>& unplaced, const std::vector<Layer>& unknown,
                  const Origin& origin, ManifestWriter& writer) {
  if (!unplaced.empty() || !unknown.empty()) writer.Section("");
  for (const Layer& layer : unplaced) {
    writer.LeaveOut(layer.kind == Layer::Kind::kEmbedding
                        ? absl::StrCat("a table of ", layer.in, " rows, of width ", layer.out, ".")
                        : absl::StrCat(layer.name, ", from a width of ", layer.in, " to ",
                                       layer.out, ", does not follow from the layers above."),
                    {"", layer.path, OpFor(layer, origin).text});
    if (layer.outer_path.empty()) continue;
    writer.LeaveOut("its linear_outer.", {"", layer.outer_path, OpFor(layer, origin).text});
  }
  for (const Layer& layer : unknown) {
    writer.LeaveOut(absl::StrCat(layer.path, " (", layer.name, "). Add what it does by hand."), {});
  }
}

}  // namespace

absl::StatusOr<std::string> WriteChain(const Record& record, const Config& config,
                                       const Record* example, ManifestWriter& writer) {
  std::vector<Layer> layers;
  std::vector<Layer> unknown;
  for (Layer& layer : FindLayers(record)) {
    (layer.kind == Layer::Kind::kOther ? unknown : layers).push_back(std::move(layer));
  }
  if (layers.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it has no layer that Kiln can draft; it holds ",
        unknown.empty() ? "no float tensor" : unknown.front().name, " (see kiln inspect)"));
  }
  const size_t count = layers.size() + unknown.size();
  Origin origin = {
      .minor = BurnMinorVersion(record), .positional = record.positional(), .config = config};
  const bool alphabetical = record.format() == RecordFormat::kSafetensors;
  const std::string version = record.burn_version();
  std::string summary =
      absl::StrCat(count, count == 1 ? " layer in " : " layers in ", Name(record.format()),
                   version.empty() ? "" : " of Burn ", version);
  writer.Introduce(absl::StrCat(
      "Drafted by kiln init, from ", summary,
      ". A record holds weights, but no forward function and no settings. Compare each line that "
      "is marked with your model's code, and correct it. Then give an example, or delete `draft: "
      "true`: until then the model does not load."));
  if (record.positional()) {
    writer.Introduce(
        "This record has no names, so `weights` is the position of a layer's first tensor.");
  }
  if (count > 1) {
    writer.Assume(absl::StrCat(
        "THE ORDER OF THE LAYERS, and that each reads only the one before it. It follows their ",
        alphabetical ? "kinds and names" : "fields",
        " and their sizes. Nothing shows a residual connection, or a scaling of the input."));
  }
  ChooseLayouts(record, layers, origin, writer);
  layers = OrderLayers(std::move(layers), alphabetical);
  std::optional<ExampleRoles> roles;
  if (example != nullptr) {
    ABSL_ASSIGN_OR_RETURN(roles, FindExampleRoles(*example, layers.front()));
  }
  const std::vector<Layer> unplaced =
      Chain(std::move(layers), origin, FindActivation(record), std::move(roles), writer).Write();
  WriteLeftOut(unplaced, unknown, origin, writer);
  return summary;
}

}  // namespace kiln
