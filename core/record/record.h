// One file's content: an ordered tree, and its tensors by dotted path.

#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Exceeding a limit is RESOURCE_EXHAUSTED, with the server's flag and its value in the message.
struct RecordLimits {
  size_t tensors = 100'000;                               // --max-record-tensors
  int nesting = 64;                                       // --max-record-nesting
  size_t bytes = std::numeric_limits<size_t>::max() / 4;  // --max-model-bytes, once unzipped
  int rank = 8;                                           // --max-rank
};

enum class RecordFormat : uint8_t { kNamedMessagePack, kJson, kBincode, kBurnpack, kSafetensors };

// The name that users see, such as "named MessagePack".
std::string_view Name(RecordFormat format);

// How a record was encoded in its file: what a writer needs to reproduce the same bytes.
struct RecordEncoding {
  RecordFormat format = RecordFormat::kSafetensors;
  bool gzipped = false;
  bool element_lists = false;   // Tensors are lists of numbers, as up to Burn 0.13, not raw bytes.
  bool backend_marker = false;  // The envelope has the field `_b`, as from Burn 0.12.
};

// Burn has more than one name for FP32 and for BOOL.
enum class DTypeAlias : uint8_t { kNone, kFlex32, kBoolNative, kBoolU8, kBoolU32 };

struct RecordTensor {
  std::string path;  // "layers.0.norm.gamma"; "." if the tensor is the whole record.
  Tensor tensor;     // In its stored type, and perhaps misaligned: see Convert().
  std::string id;    // Burn's parameter id, as Burn spells it in text. Empty if there is none.
  DTypeAlias alias = DTypeAlias::kNone;
};

// A module, a field of one, or an element of a Vec or tuple. An enum is a Map with one member,
// whose key is the variant. Formats that store only paths get a Map for each dotted segment.
struct RecordNode {
  struct Nil {};  // A constant, an absent Option or a module without parameters.
  struct List {
    std::vector<RecordNode> items;
  };
  struct Map {
    std::vector<RecordNode> members;
  };
  struct TensorIndex {
    size_t index;  // Into Record::tensors().
  };
  using Value = std::variant<Nil, bool, int64_t, uint64_t, float, double, std::string, List, Map,
                             TensorIndex>;

  // Null unless the value is a T.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&value);
  }

  // The items of a List or the members of a Map; otherwise empty.
  std::span<const RecordNode> children() const;

  // The member of a Map that has this key, or null. Linear in the number of members.
  const RecordNode* Find(std::string_view name) const;

  std::string key;  // Empty in a List.
  Value value;
};

// Pairs of key and text, in file order.
using RecordMetadata = std::vector<std::pair<std::string, std::string>>;

// Immutable, and so thread-safe. A copy of one of its Tensors may outlive it.
class Record {
 public:
  Record(Record&&) = default;
  Record& operator=(Record&&) = default;

  // In file order.
  std::span<const RecordTensor> tensors() const { return tensors_; }

  // Null if no tensor has this path.
  const RecordTensor* Find(std::string_view path) const;

  // The tensors strictly below `path`, in file order. "." is the root.
  std::vector<const RecordTensor*> Under(std::string_view path) const;

  // Whether the file has no names, so that the paths are "0", "1", ...
  bool positional() const { return format() == RecordFormat::kBincode; }

  RecordFormat format() const { return encoding_.format; }
  const RecordEncoding& encoding() const { return encoding_; }

  // The version of Burn that saved the file, or the one that Kiln converted it from. May be empty.
  std::string burn_version() const;

  // Burn's five strings (float, int, format, version, settings), burnpack's `metadata` or
  // safetensors' `__metadata__`.
  const RecordMetadata& metadata() const { return metadata_; }

  // Null if there is no such key.
  const std::string* FindMetadata(std::string_view key) const;

  const RecordNode& root() const { return root_; }

  // About how much memory the record holds.
  size_t bytes() const { return bytes_; }

 private:
  friend class RecordBuilder;
  Record() = default;

  RecordEncoding encoding_;
  RecordMetadata metadata_;
  RecordNode root_;
  std::vector<RecordTensor> tensors_;
  std::vector<const RecordTensor*> by_path_;  // Sorted.
  size_t bytes_ = 0;
};

// A record of these tensors, as if read from safetensors. Their paths must differ.
absl::StatusOr<Record> MakeRecord(std::vector<RecordTensor> tensors, RecordMetadata metadata = {});

}  // namespace kiln
