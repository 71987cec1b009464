// Turns the events of a MessagePack, JSON or CBOR parser into a tree, within a record's limits.
//
// A format sees each map as it closes and may fold it into a single node, so the description of a
// tensor lives only until its last field, and its numbers never become nodes at all.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/record/builder.h"
#include "core/record/input.h"
#include "core/record/record.h"
#include "core/record/syntax/number_run.h"

namespace kiln {

// A member of a map that has not been folded yet.
struct Field : RecordNode {
  // In place of the value: a byte string or, under a key that holds tensor data, a list of numbers.
  std::unique_ptr<Tensor> packed;
};

// Null if there is none.
Field* FindField(std::span<Field> fields, std::string_view key);

using Sizes = absl::InlinedVector<uint64_t, 4>;

// The list of whole numbers under `key`.
absl::StatusOr<Sizes> GetSizes(std::span<Field> fields, std::string_view key);

// The members of a map whose values are all text. `name` is for the error.
absl::StatusOr<RecordMetadata> GetMetadata(const RecordNode& map, std::string_view name);

// What a format knows about its own documents.
class Schema {
 public:
  virtual ~Schema() = default;

  // The node to stand for a map, or nothing to keep the map. `depth` is 0 for the outermost one.
  using Folded = absl::StatusOr<std::optional<RecordNode::Value>>;
  virtual Folded Fold(std::string_view path, size_t depth, std::span<Field> fields) = 0;

  // Whether a list under this key may be a tensor's elements.
  virtual bool HoldsElements(std::string_view /*key*/) const { return false; }

  // `status`, with the part of the record that the document's `path` belongs to named in its
  // message.
  virtual absl::Status Locate(std::string_view path, const absl::Status& status) const = 0;
};

// Not thread-safe. An event returns false once the document has failed, and the parser then stops.
class Document {
 public:
  Document(Schema& schema, const RecordLimits& limits) : schema_(schema), limits_(limits) {}

  bool OpenMap() { return Open(true); }
  bool OpenList() { return Open(false); }
  bool Close();

  // In a map, keys and values alternate, and this adds whichever is next.
  bool AddText(std::string_view text);
  bool AddBytes(const Bytes& bytes);
  bool AddNil() { return Add(RecordNode::Nil{}); }

  // T is bool, uint64_t, int64_t (for negative numbers only), float or double.
  template <typename T>
  bool AddNumber(T number) {
    if (!packing_) return Add(number);
    run_.Append(number);
    // A number may take eight times the room here that it took in the file.
    return run_.bytes() <= limits_.bytes || Check(CheckRecordBytes(run_.bytes(), limits_));
  }

  // Whether the innermost list may be a tensor's elements.
  bool packing() const { return packing_; }

  // For the parser's own errors. Only the first failure is kept.
  bool Fail(const absl::Status& status);
  bool Fail(std::string_view cause) { return Fail(absl::InvalidArgumentError(cause)); }

  // The outermost value, once the parser has stopped.
  absl::StatusOr<RecordNode> Finish() &&;

 private:
  // A map or list that is open.
  struct Frame {
    bool is_map;
    size_t first;       // Index in fields_ of its first child. Its own field is just before.
    size_t path_bytes;  // How much of path_ is its own path.
  };

  bool Check(const absl::Status& status) { return status.ok() || Fail(status); }
  bool Open(bool is_map);
  bool Add(RecordNode::Value value);
  bool StartField(std::string_view key);
  bool StartValue();
  bool Unpack(Field& field);
  bool StopPacking();
  bool CheckKeys(std::span<const Field> fields);

  Schema& schema_;
  const RecordLimits& limits_;
  absl::Status status_;
  std::vector<Frame> frames_;
  std::vector<Field> fields_;  // The children of every open frame, outermost first.
  std::string path_;           // Of the value being read.
  bool has_key_ = false;       // The last of fields_ waits for its value.
  size_t nodes_ = 0;           // Those that have left fields_ for the tree.
  bool packing_ = false;       // The innermost frame is a list whose numbers go to run_.
  NumberRun run_;
};

}  // namespace kiln
