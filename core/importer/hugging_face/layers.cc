#include "core/importer/hugging_face/layers.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

// Returns the name of the table's value.
std::string WriteRelativeTable(const LayerStack& stack, const Checkpoint& checkpoint,
                               ManifestWriter& writer) {
  const LayerStack::Relative& relative = stack.relative;
  writer.Section("What the distance between two tokens adds to their score");
  writer.Add({"", JoinPath(relative.table, "weight"), "constant {}"});
  writer.Add({.op = "cast { dtype: FP32 }"});
  if (checkpoint.Rows(relative.table) > relative.rows) {
    writer.Add({.op = OpText("slice", {absl::StrCat("dim: 0 end: ", relative.rows)})});
  }
  if (!relative.norm.empty()) writer.Add({"", relative.norm, stack.norm_op});
  return writer.Latest(absl::StrCat(stack.name, "s.relative"));
}

class LayerWriter {
 public:
  LayerWriter(const LayerStack& stack, int64_t index, const Checkpoint& checkpoint,
              ManifestWriter& writer)
      : stack_(stack),
        index_(index),
        name_(absl::StrCat(stack.name, index)),
        path_(absl::StrCat(stack.path, ".", index)),
        checkpoint_(checkpoint),
        writer_(writer) {}

  const std::string& path() const { return path_; }

  // `x` and `table` name the layer's input and the stack's relative table.
  void WriteAttention(const std::string& x, const std::string& table) {
    const LayerStack::Attention& attention = stack_.attention;
    const bool normalized = index_ == 0 && stack_.starts_normalized;
    const std::string input = normalized ? x : Open(x, attention.norm, "attention_input");
    const std::string linear = LinearOp(attention.bias);
    ManifestWriter::Node attend = {.op = AttentionOp()};
    const auto wire = [&](std::string_view port, std::string_view path, ManifestWriter::Node node) {
      if (path.empty()) return;
      node.name = Name(port);
      node.weights = JoinPath(Path(path), node.weights);
      attend.inputs.emplace_back(port, node.name);
      writer_.Add(std::move(node));
    };
    const ManifestWriter::Node gamma = {.weights = "weight", .op = "constant {}"};
    wire("query_norm", attention.query_norm, gamma);
    wire("key_norm", attention.key_norm, gamma);
    // These run once, as the model loads, so a lower precision would gain nothing.
    const ManifestWriter::Node of_table = {.op = "linear { fusion { precision: FP32 } }",
                                           .inputs = {{"x", table}}};
    wire("relative_key", stack_.relative.key, of_table);
    wire("relative_query", stack_.relative.query, of_table);
    if (!table.empty() && stack_.relative.key.empty() && stack_.relative.query.empty()) {
      attend.inputs.emplace_back("relative_bias", table);
    }
    const ManifestWriter::Node projection = {.op = LinearOp(attention.bias && attention.qkv_bias),
                                             .inputs = {{"x", input}}};
    wire("query", attention.query, projection);
    wire("key", attention.key, projection);
    wire("value", attention.value, projection);
    if (!stack_.mask.empty()) attend.inputs.emplace_back("mask_keep", stack_.mask);
    writer_.Add(std::move(attend));
    writer_.Add({"", Path(attention.output), linear});
    Close(x, attention.scale, attention.norm);
  }

  // Continues from the attention.
  void WriteFeedForward() {
    const LayerStack::FeedForward& feed_forward = stack_.feed_forward;
    const std::string x = writer_.Latest(Name("attended"));
    const std::string input = Open(x, feed_forward.norm, "feed_forward_input");
    const std::string linear = LinearOp(feed_forward.bias);
    const bool gated = feed_forward.halves || !feed_forward.up.empty();
    if (!feed_forward.up.empty()) writer_.Add({Name("up"), Path(feed_forward.up), linear});
    writer_.Add({"", Path(feed_forward.inner), linear, {{"x", input}}});
    if (feed_forward.halves) {
      const int64_t half = checkpoint_.Rows(Path(feed_forward.inner)) / 2;
      const std::string both = writer_.Latest(Name("inner"));
      writer_.Add({Name("up"), "", OpText("slice", {absl::StrCat("dim: 2 start: ", half)})});
      writer_.Add({"", "", OpText("slice", {absl::StrCat("dim: 2 end: ", half)}), {{"x", both}}});
    }
    writer_.Chain(feed_forward.activation);
    if (gated) writer_.Add({"", "", "mul {}", {{"other", Name("up")}}});
    writer_.Add({"", Path(feed_forward.outer), linear});
    Close(x, feed_forward.scale, feed_forward.norm);
    writer_.Latest(name_);
  }

 private:
  std::string Name(std::string_view part) const { return JoinPath(name_, part); }
  std::string Path(std::string_view part) const { return JoinPath(path_, part); }

  std::string AttentionOp() const {
    const LayerStack::Attention& attention = stack_.attention;
    std::vector<std::string> all = {absl::StrCat("n_heads: ", attention.heads),
                                    attention.causal ? "causal: true" : ""};
    all.insert(all.end(), attention.attributes.begin(), attention.attributes.end());
    if (attention.attributes_of) {
      for (std::string& own : attention.attributes_of(index_)) all.push_back(std::move(own));
    }
    return OpText("attention", all);
  }

  // Begins a block, and returns the name of what it reads.
  std::string Open(const std::string& x, std::string_view norm, std::string_view name) {
    if (!stack_.norm_first) return x;
    writer_.Add({Name(name), Path(norm), stack_.norm_op, {{"x", x}}});
    return Name(name);
  }

  // Ends the block whose input is `x`.
  void Close(const std::string& x, std::string_view scale, std::string_view norm) {
    if (!scale.empty()) writer_.Add({"", Path(scale), "mul {}"});
    writer_.Add({"", "", "add {}", {{"other", x}}});
    if (!stack_.norm_first) writer_.Add({"", Path(norm), stack_.norm_op});
  }

  const LayerStack& stack_;
  const int64_t index_;
  const std::string name_;
  const std::string path_;
  const Checkpoint& checkpoint_;
  ManifestWriter& writer_;
};

}  // namespace

std::string NormOp(std::string_view kind, double epsilon, bool bias) {
  return OpText(kind, {"epsilon: " + NumberText(epsilon), bias ? "" : "bias: false"});
}

std::string LinearOp(bool bias) { return OpText("linear", {bias ? "" : "bias: false"}); }

void WriteLayers(const LayerStack& stack, const Checkpoint& checkpoint, ManifestWriter& writer) {
  std::string x = writer.Latest(absl::StrCat(stack.name, "s.input"));
  const bool relative = stack.count > 0 && !stack.relative.table.empty();
  const std::string table = relative ? WriteRelativeTable(stack, checkpoint, writer) : "";
  for (int64_t index = 0; index < stack.count; ++index) {
    LayerWriter layer(stack, index, checkpoint, writer);
    writer.Section(absl::StrCat("Layer ", index));
    layer.WriteAttention(x, table);
    layer.WriteFeedForward();
    if (index == 0 && stack.after_first) stack.after_first(x, writer);
    x = writer.Latest(absl::StrCat(stack.name, index, ".result"));
    if (!checkpoint.Holds(layer.path())) break;  // WriteHuggingFace() reports it.
  }
  if (stack.final_norm.empty()) return;
  writer.Section("The norm after the last layer");
  writer.Add({"", stack.final_norm, stack.norm_op});
}

}  // namespace kiln
