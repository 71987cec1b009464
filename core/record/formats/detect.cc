#include "core/record/formats/detect.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

using namespace std::string_view_literals;

bool IsJsonObject(std::string_view head) {
  absl::ConsumePrefix(&head, "\xef\xbb\xbf");
  return absl::StripLeadingAsciiWhitespace(head).starts_with('{');
}

// The length's first bytes can be anything, other formats' magic numbers included. A file whose
// length is implausibly large is damaged safetensors, unless it is JSON: {"item":{" matches too.
bool IsSafetensors(std::string_view head) {
  if (head.size() <= 8 || head[8] != '{') return false;
  return head.substr(4, 4) == "\0\0\0\0"sv || (head.substr(8, 2) == "{\"" && !IsJsonObject(head));
}

// A small map whose first key is one of the envelope's.
bool IsNamedMessagePack(std::string_view head) {
  if (head.empty() || (head[0] & 0xf0) != 0x80) return false;
  head.remove_prefix(1);
  return head.starts_with("\xa8metadata") || head.starts_with("\xa4item") ||
         head.starts_with("\xa2_b");
}

// The name of the float type, after its length.
bool IsBincode(std::string_view head) {
  if (head.empty()) return false;
  const std::string_view name = head.substr(1, static_cast<uint8_t>(head[0]));
  return name == "f32" || name == "f64" ||
         (absl::StrContains(name, "::") && (name.ends_with("f16") || name.ends_with("flex32")));
}

// ModelProto opens with field 1, a small ir_version, and goes on with another of its own fields.
bool IsOnnx(std::string_view head) {
  return head.size() > 2 && head[0] == '\x08' && head[1] > 0 && head[1] < 32 &&
         absl::StrContains("\x12\x1a\x22\x28\x32\x3a\x42", head[2]);
}

// A GraphDef opens with field 1, a node, whose own field 1 is its name and field 2 its op. A
// SavedModel opens with schema version 1 and a MetaGraphDef, where ONNX has a producer's name.
bool IsTensorFlowGraph(std::string_view head) {
  const auto skip_length = [&] {
    while (!head.empty() && (head[0] & 0x80) != 0) head.remove_prefix(1);
    if (!head.empty()) head.remove_prefix(1);
  };
  if (head.starts_with("node {")) return true;
  if (absl::ConsumePrefix(&head, "\x08\x01\x12")) {
    skip_length();
    return head.starts_with('\x0a') || head.starts_with('\x12');
  }
  if (!absl::ConsumePrefix(&head, "\x0a")) return false;
  skip_length();
  if (!absl::ConsumePrefix(&head, "\x0a") || head.empty()) return false;
  const size_t op = 1 + static_cast<uint8_t>(head[0]);
  return op < head.size() && head[op] == '\x12';
}

// What a file is and what to do with it, if it is a kind that people mistake for a record.
std::optional<std::string_view> Foreign(std::string_view head) {
  if (head.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer, not the file that it stands for; run `git lfs pull` to fetch that";
  }
  if (absl::StrContains(head.substr(0, 32), "StateNamed")) {
    return "a state file from Burn 0.7 or earlier, before the records of 0.8; load it with the "
           "Burn that saved it, and save it again with a recorder of Burn 0.8 or later";
  }
  const bool is_zip = head.starts_with("PK\x03\x04");
  if ((is_zip && absl::StrContains(head, ".pkl")) ||
      (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)) {
    return "a PyTorch pickle, which can run code when opened; in Python, save its state_dict with "
           "safetensors.torch.save_file";
  }
  if (IsTensorFlowGraph(head)) {
    return "a TensorFlow graph; in Python, save its constants with safetensors.numpy.save_file";
  }
  if (IsOnnx(head)) {
    return "an ONNX model; import it with Burn and save the record, or save its initializers "
           "with safetensors.numpy.save_file";
  }
  if (is_zip) return "a zip archive; unpack it, and save any arrays in it as safetensors";
  if (head.starts_with("\x89HDF")) return "an HDF5 file; save its arrays as safetensors";
  if (head.starts_with("\x93NUMPY")) return "a single NumPy array; save it as safetensors";
  if (head.starts_with("GGUF")) return "a GGUF model; use the safetensors that it was made from";
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) {
    return "text in UTF-16; save it as UTF-8";
  }
  if (IsGzip(head)) return "a gzip within a gzip; unzip it once";
  return std::nullopt;
}

}  // namespace

bool IsGzip(std::string_view head) { return head.starts_with("\x1f\x8b") && !IsSafetensors(head); }

absl::StatusOr<RecordFormat> DetectFormat(std::string_view head) {
  if (head.empty()) return absl::InvalidArgumentError("the file is empty");
  if (head.starts_with("NRUB")) return RecordFormat::kBurnpack;
  if (IsSafetensors(head)) return RecordFormat::kSafetensors;
  if (IsNamedMessagePack(head)) return RecordFormat::kNamedMessagePack;
  if (IsBincode(head)) return RecordFormat::kBincode;
  if (const std::optional<std::string_view> foreign = Foreign(head)) {
    return absl::InvalidArgumentError(absl::StrCat("this is ", *foreign));
  }
  if (IsJsonObject(head)) return RecordFormat::kJson;
  constexpr size_t kShown = 24;
  return absl::InvalidArgumentError(absl::StrCat(
      head.size() < kShown ? "the file is truncated or " : "this is ",
      "not a record: expected Burn's MessagePack, JSON, bincode or burnpack, or safetensors, but "
      "it starts with ",
      Quoted(head.substr(0, kShown))));
}

bool StartsAsRecord(std::string_view head) {
  const absl::StatusOr<RecordFormat> format = DetectFormat(head);
  if (!format.ok() || *format != RecordFormat::kJson) return format.ok();
  // A shard index of Hugging Face's opens with "metadata" too, but without Burn's fields in it.
  std::string text(head.substr(head.find('{')));
  std::erase_if(text, absl::ascii_isspace);
  return text.starts_with(R"({"item":)") || text.starts_with(R"({"_b":)") ||
         (text.starts_with(R"({"metadata":{)") && absl::StrContains(text, R"("float":")"));
}

}  // namespace kiln
