#include "core/draft/chain.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/draft/image_size.h"
#include "core/draft/layer_op.h"
#include "core/draft/layers.h"
#include "core/draft/order.h"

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
  Chain(std::vector<Layer> layers, Origin origin, std::string activation, ManifestWriter& writer)
      : waiting_(std::move(layers)),
        origin_(std::move(origin)),
        activation_(std::move(activation)),
        image_(GuessImageSize(waiting_)),
        writer_(writer) {}

  // Returns the layers that found no place.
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
    writer_.Output("y");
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
    const int64_t side = image_ ? image_->side : -1;
    std::vector<ManifestWriter::Axis> axes = {{-1, "batch"}, {width_}};
    if (form_ == Form::kSequence) axes.insert(axes.begin() + 1, {-1, "length"});
    if (form_ == Form::kSignal) axes.push_back({-1, "length"});
    if (form_ == Form::kImage) axes.insert(axes.end(), 2, {side});
    writer_.Assume(image_ ? "the input's shape. This size leads to the width of the first linear "
                            "layer, with the padding and the pools below."
                          : "the input's shape.");
    writer_.Input("x", DType::kFp32, axes);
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
    std::string ids = index == 0 ? "tokens" : absl::StrCat("tokens", index + 1);
    ManifestWriter::Node node = {"", table.path, "embedding {}"};
    if (index > 0 && !joined && (IsPositionTable(table) || origin_.positional)) {
      writer_.Assume("that the next table is of positions, which count from 0.");
      writer_.Add({"", "", "positions {}", {{"x", "tokens"}}});
    } else {
      writer_.Assume(absl::StrCat("the shape of this input, whose ids are below ", table.in, "."));
      writer_.Input(ids, DType::kInt64, {{-1, "batch"}, {-1, "length"}});
      node.inputs.emplace_back("x", std::move(ids));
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

  // What has no weights, and usually comes between the last layer and `next`.
  void WriteBetween(const Layer& next) {
    using enum Layer::Kind;
    if (last_ == kLinear || (last_ >= kConv1d && last_ <= kConvTranspose1d)) {
      WriteGuess(activation_.empty() ? "an activation here."
                                     : "an activation here. A field is named for this one.",
                 OpText(activation_.empty() ? "relu" : activation_));
    }
    using enum ImageSize::Pools;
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
    const bool attends = layer.kind == kAttention || layer.kind == kEncoder;
    if (attends && !std::exchange(masked_, true)) {
      writer_.Assume("a mask, which is true where a sequence is padded.");
      writer_.Input("mask_pad", DType::kBool, {{-1, "batch"}, {-1, "length"}});
    }
    if (attends) node.inputs.emplace_back("mask_pad", "mask_pad");
    if (!layer.is_norm()) {
      WriteBetween(layer);
      writer_.Section("");
      last_ = layer.kind;
    }
    WriteReshaping(layer);
    // Along a sequence, a convolution must keep the length that its mask and its tags have.
    const bool padded = layer.kind == kConv1d || (image_ && image_->padded);
    WriteNode(OpFor(layer, origin_, {form_ == Form::kSequence, padded}), std::move(node));
    width_ = layer.out;
  }

  std::vector<Layer> waiting_;
  const Origin origin_;
  const std::string activation_;
  const std::optional<ImageSize> image_;
  ManifestWriter& writer_;

  // Of the latest value.
  Form form_ = Form::kRow;
  int64_t width_ = 0;
  // The latest layer that is not a norm.
  Layer::Kind last_ = Layer::Kind::kOther;
  bool masked_ = false;
};

Origin OriginOf(const Record& record, const Config& config) {
  Origin origin = {.positional = record.positional(), .config = config};
  const std::string version = record.burn_version();
  const std::vector<std::string_view> numbers = absl::StrSplit(version, '.');
  if (int minor = 0;
      numbers.size() > 1 && numbers[0] == "0" && absl::SimpleAtoi(numbers[1], &minor)) {
    origin.minor = minor;
  }
  return origin;
}

// A safetensors file may follow either Burn or PyTorch, and does not say which.
void ChooseLayout(const Record& record, std::vector<Layer>& layers, Origin& origin,
                  ManifestWriter& writer) {
  const auto ends_with = [&](std::string_view ending) {
    return std::ranges::any_of(
        record.tensors(), [&](const RecordTensor& entry) { return entry.path.ends_with(ending); });
  };
  const bool as_pytorch = std::ranges::any_of(layers, &Layer::transposed);
  const bool as_burn = std::ranges::any_of(layers, [](const Layer& layer) {
    return layer.kind == Layer::Kind::kLinear && layer.bias && !layer.transposed &&
           layer.in != layer.out;
  });
  const bool renamed = !ends_with("gamma") &&
                       (ends_with("norm_1.weight") || std::ranges::any_of(layers, &Layer::is_norm));
  origin.pytorch = !as_burn && (as_pytorch || renamed || record.burn_version().empty());
  writer.SetLayout(origin.pytorch ? "PYTORCH" : "BURN");
  if (!as_burn && !as_pytorch) {
    writer.Assume(
        "the layout above. A linear layer's weight is [in, out] in BURN's, and [out, in] "
        "in PYTORCH's.");
  }
  for (Layer& layer : layers) {
    if (origin.pytorch && layer.kind == Layer::Kind::kLinear && !layer.transposed) {
      std::swap(layer.in, layer.out);
    }
  }
}

void WriteLeftOut(const std::vector<Layer>& unplaced, const std::vector<Layer>& unknown,
                  const Origin& origin, ManifestWriter& writer) {
  if (!unplaced.empty() || !unknown.empty()) writer.Section("");
  for (const Layer& layer : unplaced) {
    writer.LeaveOut(layer.kind == Layer::Kind::kEmbedding
                        ? absl::StrCat("a table of ", layer.in, " rows, of width ", layer.out, ".")
                        : absl::StrCat(layer.name, ", from a width of ", layer.in, " to ",
                                       layer.out, ", does not follow from the layers above."),
                    {"", layer.path, OpFor(layer, origin).text});
  }
  for (const Layer& layer : unknown) {
    writer.LeaveOut(absl::StrCat(layer.path, " (", layer.name, "). Add what it does by hand."), {});
  }
}

}  // namespace

absl::StatusOr<std::string> WriteChain(const Record& record, const Config& config,
                                       ManifestWriter& writer) {
  std::vector<Layer> layers;
  std::vector<Layer> unknown;
  for (Layer& layer : FindLayers(record)) {
    (layer.kind == Layer::Kind::kOther ? unknown : layers).push_back(std::move(layer));
  }
  if (layers.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it has no layer that Kiln can run; it holds ",
        unknown.empty() ? "no float tensor" : unknown.front().name, " (see kiln inspect)"));
  }
  const size_t count = layers.size() + unknown.size();
  Origin origin = OriginOf(record, config);
  const bool alphabetical = record.format() == RecordFormat::kSafetensors;
  const std::string version = record.burn_version();
  std::string summary =
      absl::StrCat(count, count == 1 ? " layer in " : " layers in ", Name(record.format()),
                   version.empty() ? "" : " of Burn ", version);
  writer.Introduce(absl::StrCat(
      "Drafted by kiln init, from ", summary,
      ". A record holds weights, but no forward function and no settings. Compare each line that "
      "is marked with your model's code: a wrong guess still loads, and gives plausible numbers."));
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
  if (alphabetical) ChooseLayout(record, layers, origin, writer);
  const std::vector<Layer> unplaced =
      Chain(OrderLayers(std::move(layers), alphabetical), origin, FindActivation(record), writer)
          .Write();
  WriteLeftOut(unplaced, unknown, origin, writer);
  return summary;
}

}  // namespace kiln
