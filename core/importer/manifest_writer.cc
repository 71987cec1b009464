#include "core/importer/manifest_writer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

constexpr size_t kColumns = 100;

// `text` may come from a file, so it must not be able to end the comment.
std::string CommentLines(std::string_view text) {
  std::string lines;
  std::string line = "#";
  const std::string printable = Printable(text);
  for (const std::string_view word : absl::StrSplit(printable, ' ', absl::SkipEmpty())) {
    if (line.size() > 1 && line.size() + 1 + word.size() > kColumns) {
      absl::StrAppend(&lines, std::exchange(line, "#"), "\n");
    }
    absl::StrAppend(&line, " ", word);
  }
  return absl::StrCat(lines, line, "\n");
}

std::vector<std::string> NodeFields(const ManifestWriter::Node& node) {
  std::vector<std::string> fields;
  if (!node.name.empty()) fields.push_back("name: " + Literal(node.name));
  if (!node.weights.empty()) fields.push_back("weights: " + Literal(node.weights));
  fields.push_back(absl::StrCat("op { ", node.op, " }"));
  for (const auto& [input, value] : node.inputs) {
    fields.push_back(
        absl::StrCat("inputs { key: ", Literal(input), " value: ", Literal(value), " }"));
  }
  return fields;
}

std::string NodeLine(const ManifestWriter::Node& node) {
  return absl::StrCat("node { ", absl::StrJoin(NodeFields(node), " "), " }");
}

// Breaks the line of an op between its attributes, whose names are the words that end in a colon.
std::string WrapOp(std::string_view field) {
  std::vector<std::string> attributes;
  for (const std::string_view word : absl::StrSplit(field, ' ')) {
    if (attributes.empty() || (word.ends_with(':') && word != "kind:")) attributes.emplace_back();
    absl::StrAppend(&attributes.back(), " ", word);
  }
  std::string lines;
  std::string line = " ";
  for (const std::string& attribute : attributes) {
    if (line.size() + attribute.size() > kColumns) {
      absl::StrAppend(&lines, std::exchange(line, "      "), "\n");
    }
    line += attribute;
  }
  return lines + line;
}

std::string NodeLines(const ManifestWriter::Node& node) {
  if (const std::string line = NodeLine(node); line.size() <= kColumns) return line + "\n";
  std::string lines = "node {\n";
  for (const std::string& field : NodeFields(node)) {
    absl::StrAppend(&lines, field.starts_with("op ") ? WrapOp(field) : "  " + field, "\n");
  }
  return lines + "}\n";
}

}  // namespace

std::string Literal(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

std::string OpText(std::string_view name, const std::vector<std::string>& attributes) {
  std::string inside;
  for (const std::string& attribute : attributes) {
    if (!attribute.empty()) absl::StrAppend(&inside, " ", attribute);
  }
  return absl::StrCat(name, " {", inside, inside.empty() ? "}" : " }");
}

std::string NumberText(double number) {
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number).ptr};
}

std::string JoinPath(std::string_view first, std::string_view second) {
  if (first.empty() || first == ".") return std::string(second);
  return second.empty() ? std::string(first) : absl::StrCat(first, ".", second);
}

void ManifestWriter::Introduce(std::string_view text) {
  absl::StrAppend(&introduction_, introduction_.empty() ? "" : "#\n", CommentLines(text));
}

void ManifestWriter::SetText(const std::vector<std::string>& fields) {
  text_ = absl::StrCat("\ntext {\n  ", absl::StrJoin(fields, "\n  "), "\n}\n");
}

void ManifestWriter::SetNoText(absl::Status why, const std::vector<std::string>& notes) {
  no_text_ = std::move(why);
  text_ = notes.empty() ? "" : "\n";
  for (const std::string& note : notes) text_ += CommentLines(note);
}

void ManifestWriter::SetImage(const std::vector<std::string>& fields) {
  image_ = absl::StrCat("\nimage {\n  ", absl::StrJoin(fields, "\n  "), "\n}\n");
}

void ManifestWriter::Comment(std::string_view text) { pending_ += CommentLines(text); }

void ManifestWriter::Assume(std::string_view text) {
  Comment(absl::StrCat("ASSUMED: ", text));
  ++assumed_;
}

void ManifestWriter::Section(std::string_view text) {
  pending_ += '\n';
  if (!text.empty()) Comment(text);
}

void ManifestWriter::Input(std::string_view name, DType dtype, const std::vector<Axis>& axes,
                           std::string_view fallback) {
  std::vector<int64_t> sizes;
  std::vector<std::string> names;
  for (const Axis& axis : axes) {
    sizes.push_back(axis.size);
    names.push_back(Literal(axis.name));
  }
  const std::string fields =
      absl::StrCat("name: ", Literal(name), " dtype: ", Name(dtype), " shape: [",
                   absl::StrJoin(sizes, ", "), "] axes: [", absl::StrJoin(names, ", "), "]");
  inputs_ += std::exchange(pending_, {});
  if (fallback.empty()) {
    absl::StrAppend(&inputs_, "input { ", fields, " }\n");
  } else {
    absl::StrAppend(&inputs_, "input {\n  ", fields, "\n  fallback { ", fallback, " }\n}\n");
  }
  if (first_input_.empty()) first_input_ = name;
}

void ManifestWriter::IgnoreInput(std::string_view name) {
  absl::StrAppend(&inputs_, "ignored_input: ", Literal(name), "\n");
}

void ManifestWriter::Add(Node node) {
  // A node reads the one before it unless it is told otherwise.
  const std::string previous = entries_.empty() ? first_input_ : entries_.back().node.name;
  std::erase_if(node.inputs,
                [&](const auto& wire) { return wire.first == "x" && wire.second == previous; });
  entries_.push_back({std::exchange(pending_, {}), std::move(node)});
}

void ManifestWriter::Chain(const OpChain& ops) {
  for (const std::string& op : ops) Add({.op = op});
}

void ManifestWriter::LeaveOut(std::string_view reason, const Node& node) {
  Comment(absl::StrCat("LEFT OUT: ", reason));
  if (!node.op.empty()) absl::StrAppend(&pending_, "# ", NodeLine(node), "\n");
  ++left_out_;
}

void ManifestWriter::Output(std::string_view name) { Output(name, Latest(name)); }

void ManifestWriter::Output(std::string_view name, std::string_view value) {
  absl::StrAppend(&outputs_, std::exchange(pending_, {}), "output { name: ", Literal(name),
                  value == name ? "" : " value: " + Literal(value), " }\n");
}

void ManifestWriter::Signature(const std::vector<std::string>& outputs) {
  const auto quote = [](std::string* text, const std::string& name) { *text += Literal(name); };
  absl::StrAppend(&signatures_, "signature { output: [", absl::StrJoin(outputs, ", ", quote),
                  "] }\n");
}

std::string ManifestWriter::Latest(std::string_view name) {
  if (entries_.empty()) return first_input_;
  std::string& latest = entries_.back().node.name;
  if (latest.empty()) latest = name;
  return latest;
}

std::vector<std::string_view> ManifestWriter::paths() const {
  std::vector<std::string_view> paths;
  for (const Entry& entry : entries_) {
    const std::string& path = entry.node.weights;
    const auto holds = [&](const auto& part) { return path.starts_with(part.second + "."); };
    if (!path.empty() && std::ranges::none_of(parts_, holds)) paths.push_back(path);
  }
  return paths;
}

std::string ManifestWriter::Text(std::string_view record, DType precision) const {
  std::string text = absl::StrCat(introduction_, "format: 1\nrecord: ", Literal(record), "\n");
  for (const auto& [file, path] : parts_) {
    absl::StrAppend(&text, "part { record: ", Literal(file), " path: ", Literal(path), " }\n");
  }
  if (exposes_modules_) text += "expose_modules: true\n";
  if (assumed_ + left_out_ > 0) text += "draft: true\n";
  if (!example_.empty()) absl::StrAppend(&text, "example: ", Literal(example_), "\n");
  if (!layout_.empty()) absl::StrAppend(&text, "layout: ", layout_, "\n");
  absl::StrAppend(&text, "precision: ", Name(precision), "  # FP32, BF16 or INT8\n\n", inputs_,
                  outputs_, signatures_, text_);
  for (const Entry& entry : entries_) {
    if (&entry == &entries_.front() && !entry.comments.starts_with('\n')) text += '\n';
    absl::StrAppend(&text, entry.comments, NodeLines(entry.node));
  }
  // Last, since it may have thousands of labels.
  return text + pending_ + image_;
}

}  // namespace kiln
