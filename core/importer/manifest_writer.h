// Lays out a manifest, with its comments, for a person to read and edit. Not thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/tensor/dtype.h"

namespace kiln {

// `text` as a string of protobuf's text format.
std::string Literal(std::string_view text);

// "linear { bias: false }". Empty attributes are passed over.
std::string OpText(std::string_view name, const std::vector<std::string>& attributes = {});

// Ops that apply one after another.
using OpChain = std::vector<std::string>;

// The fewest digits that read back as `number`.
std::string NumberText(double number);

// "first.second", or either alone if the other is empty or the root.
std::string JoinPath(std::string_view first, std::string_view second);

class ManifestWriter {
 public:
  struct Node {
    std::string name;
    std::string weights;
    std::string op;
    // Pairs of an input and its value.
    std::vector<std::pair<std::string, std::string>> inputs;
  };

  struct Axis {
    int64_t size = -1;
    std::string name;
  };

  // A comment at the top of the file.
  void Introduce(std::string_view text);
  void SetLayout(std::string_view layout) { layout_ = layout; }
  void SetExample(std::string_view file) { example_ = file; }
  void ExposeModules() { exposes_modules_ = true; }
  // Makes the tensors of `file`, which is relative to the manifest, appear under `path`.
  void AddPart(std::string_view file, std::string_view path) { parts_.emplace_back(file, path); }

  // The manifest's `text`, a line for each field.
  void SetText(const std::vector<std::string>& fields);
  // In its place: why there is none, and comments on what a caller must do to a text.
  void SetNoText(absl::Status why, const std::vector<std::string>& notes);
  // The same two for its `image`.
  void SetImage(const std::vector<std::string>& fields);
  void SetNoImage(absl::Status why) { no_image_ = std::move(why); }

  // A comment goes before the input, output or node that is added next.
  void Comment(std::string_view text);
  // This and LeaveOut() make the manifest a draft.
  void Assume(std::string_view text);
  // A comment after an empty line.
  void Section(std::string_view text);

  // `fallback` is the fields of the input's fallback, if it has one.
  void Input(std::string_view name, DType dtype, const std::vector<Axis>& axes,
             std::string_view fallback = "");
  void IgnoreInput(std::string_view name);
  void Add(Node node);
  // Adds a node for each op.
  void Chain(const OpChain& ops);
  // Adds `node`, if it has an op, as a comment.
  void LeaveOut(std::string_view reason, const Node& node);
  // Makes the latest node's value the model's output `name`.
  void Output(std::string_view name);
  // The same for the value of any node.
  void Output(std::string_view name, std::string_view value);
  // Outputs that run without the others. A request gets the first signature by default.
  void Signature(const std::vector<std::string>& outputs);

  // Returns the name of the latest node, first naming it `name` if it has none. Before the first
  // node, returns the name of the first input.
  std::string Latest(std::string_view name);

  // The weights that nodes take from the record, and not from a part.
  std::vector<std::string_view> paths() const;
  // Pairs of a file and its path.
  const std::vector<std::pair<std::string, std::string>>& parts() const { return parts_; }
  const absl::Status& no_text() const { return no_text_; }
  const absl::Status& no_image() const { return no_image_; }
  int assumed() const { return assumed_; }
  int left_out() const { return left_out_; }

  std::string Text(std::string_view record, DType precision) const;

 private:
  struct Entry {
    std::string comments;
    Node node;
  };

  std::string introduction_;
  std::string layout_;
  std::string example_;
  bool exposes_modules_ = false;
  std::vector<std::pair<std::string, std::string>> parts_;
  std::string text_;
  absl::Status no_text_;
  std::string image_;
  absl::Status no_image_;
  std::string inputs_;
  std::string first_input_;
  std::string outputs_;
  std::string signatures_;
  std::vector<Entry> entries_;
  std::string pending_;  // Comments for the next input, output or node.
  int assumed_ = 0;
  int left_out_ = 0;
};

}  // namespace kiln
