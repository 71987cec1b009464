#include "core/record/syntax/document.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/record/builder.h"
#include "core/tensor/convert.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

// Levels that a format adds around a record's own: its envelope, and the fields of a tensor.
constexpr size_t kFormatLevels = 4;

RecordNode::Value NumberAt(const Tensor& run, size_t index) {
  const double value = LoadElement(run.dtype(), &run.bytes()[index * ElementSize(run.dtype())]);
  switch (run.dtype()) {
    case DType::kBool:
      return value != 0;
    case DType::kFp32:
      return run.values<float>()[index];
    case DType::kFp64:
      return value;
    case DType::kInt64:
      if (value < 0) return run.values<int64_t>()[index];
      return run.values<uint64_t>()[index];
    default:
      return static_cast<uint64_t>(value);
  }
}

}  // namespace

Field* FindField(std::span<Field> fields, std::string_view key) {
  const auto found = std::ranges::find(fields, key, &Field::key);
  return found == fields.end() ? nullptr : &*found;
}

absl::StatusOr<Sizes> GetSizes(std::span<Field> fields, std::string_view key) {
  const Field* field = FindField(fields, key);
  if (field == nullptr) return absl::InvalidArgumentError(absl::StrCat("it has no ", key));
  Sizes sizes;
  for (const RecordNode& item : field->children()) {
    if (const auto* size = item.As<uint64_t>()) sizes.push_back(*size);
  }
  if (field->As<RecordNode::List>() == nullptr || sizes.size() != field->children().size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("its ", key, " must be a list of whole numbers, none of them negative"));
  }
  return sizes;
}

absl::StatusOr<RecordMetadata> GetMetadata(const RecordNode& map, std::string_view name) {
  if (map.As<RecordNode::Map>() == nullptr && map.As<RecordNode::Nil>() == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(name, " must be a map"));
  }
  RecordMetadata metadata;
  for (const RecordNode& member : map.children()) {
    const auto* text = member.As<std::string>();
    if (text == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quoted(member.key), " in ", name, " must be text"));
    }
    metadata.emplace_back(member.key, *text);
  }
  return metadata;
}

bool Document::Fail(const absl::Status& status) {
  if (status_.ok()) status_ = schema_.Locate(path_, status);
  return false;
}

bool Document::StartField(std::string_view key) {
  fields_.emplace_back();
  if (!frames_.empty()) {
    path_.resize(frames_.back().path_bytes);
    if (frames_.size() > 1) path_ += '.';
    if (frames_.back().is_map) {
      path_ += key;
      fields_.back().key = key;
    } else {
      absl::StrAppend(&path_, fields_.size() - 1 - frames_.back().first);
    }
  }
  // Twice the limit leaves room for a format's own keys; the builder checks a tensor's real path.
  return (path_.size() <= 2 * kMaxPathBytes || Check(CheckPathLength(path_))) &&
         Check(CheckNodeCount(nodes_ + fields_.size(), limits_));
}

bool Document::StartValue() {
  if (packing_ && !StopPacking()) return false;
  if (frames_.empty() || !frames_.back().is_map) return StartField("");
  return std::exchange(has_key_, false) || Fail("expected text as the key of a map");
}

// What follows is no number, so this list was a Vec or an array of constants after all.
bool Document::StopPacking() {
  packing_ = false;
  return run_.empty() ||
         Fail("its elements must all be numbers; JSON has null where a value was NaN or infinite");
}

bool Document::Add(RecordNode::Value value) {
  if (!StartValue()) return false;
  fields_.back().value = std::move(value);
  return true;
}

bool Document::AddText(std::string_view text) {
  if (!utf8_range::IsStructurallyValid(text)) {
    return Fail(absl::StrCat("the text ", Quoted(text), " is not UTF-8"));
  }
  if (frames_.empty() || !frames_.back().is_map || has_key_) return Add(std::string(text));
  has_key_ = true;
  return StartField(text);
}

bool Document::AddBytes(const Bytes& bytes) {
  if (!StartValue()) return false;
  fields_.back().packed = std::make_unique<Tensor>(
      TensorSpec{DType::kUint8, {static_cast<int64_t>(bytes.size)}}, bytes.data);
  return true;
}

bool Document::Open(bool is_map) {
  if (!StartValue()) return false;
  packing_ = !is_map && schema_.HoldsElements(fields_.back().key);
  frames_.push_back({is_map, fields_.size(), path_.size()});
  return frames_.size() <= kFormatLevels ||
         Check(CheckNesting(frames_.size() - kFormatLevels, limits_));
}

// Packed numbers that no fold has claimed are an ordinary list.
bool Document::Unpack(Field& field) {
  nodes_ += field.packed->elements();
  if (!Check(CheckNodeCount(nodes_, limits_))) return false;
  RecordNode::List list;
  list.items.resize(field.packed->elements());
  for (size_t i = 0; i < list.items.size(); ++i) list.items[i].value = NumberAt(*field.packed, i);
  field.value = std::move(list);
  return true;
}

bool Document::CheckKeys(std::span<const Field> fields) {
  constexpr size_t kFew = 8;
  absl::flat_hash_set<std::string_view> seen;
  if (fields.size() > kFew) seen.reserve(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    const std::string& key = fields[i].key;
    const bool is_new = fields.size() > kFew
                            ? seen.insert(key).second
                            : std::ranges::count(fields.first(i), key, &Field::key) == 0;
    if (!is_new) return Fail(absl::StrCat("the key ", Quoted(key), " is a duplicate"));
  }
  return true;
}

bool Document::Close() {
  if (has_key_) return Fail("a key has no value");
  const Frame frame = frames_.back();
  frames_.pop_back();
  path_.resize(frame.path_bytes);
  Field& self = fields_[frame.first - 1];
  if (std::exchange(packing_, false) && !run_.empty()) {
    self.packed = std::make_unique<Tensor>(run_.Take());
    return true;
  }

  const std::span<Field> fields = std::span(fields_).subspan(frame.first);
  std::optional<RecordNode::Value> value;
  if (frame.is_map) {
    if (!CheckKeys(fields)) return false;
    Schema::Folded folded = schema_.Fold(path_, frames_.size(), fields);
    if (!folded.ok()) return Fail(folded.status());
    value = *std::move(folded);
  }
  if (value.has_value()) {
    for (const Field& field : fields) nodes_ -= field.children().size();
    self.value = *std::move(value);
  } else {
    std::vector<RecordNode> children;
    children.reserve(fields.size());
    for (Field& field : fields) {
      if (field.packed != nullptr && !Unpack(field)) return false;
      children.push_back(std::move(static_cast<RecordNode&>(field)));
    }
    nodes_ += children.size();
    if (frame.is_map) {
      self.value = RecordNode::Map{std::move(children)};
    } else {
      self.value = RecordNode::List{std::move(children)};
    }
  }
  fields_.resize(frame.first);
  return true;
}

absl::StatusOr<RecordNode> Document::Finish() && {
  if (!status_.ok()) return status_;
  RecordNode root = std::move(static_cast<RecordNode&>(fields_.front()));
  fields_ = std::vector<Field>();
  return root;
}

}  // namespace kiln
