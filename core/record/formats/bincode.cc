// Bincode has no names and no tags: after five strings of metadata come the module's fields, end to
// end. Without the module's source they are read as
//
//   module    (parameter | number)...     parameter  id, tensor
//   optimizer count, entry...             entry      id, 0, rank, (tensor | number)...
//
// A module's numbers are its structure: 0 for a constant or None, 1 for Some, an enum's variant, a
// Vec's length. The file is refused if it has bytes that can be neither structure nor a tensor.
// Nothing marks the end of a module, so a file cut exactly between two fields is a valid record of
// a smaller module.

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/record/formats/bincode_tensor.h"
#include "core/record/formats/readers.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

std::optional<std::string_view> TakeGeneratedId(std::string_view& rest) {
  std::string_view after = rest;
  const std::optional<std::string_view> id = TakeBytes(after);
  if (!id.has_value() || !IsGeneratedId(*id)) return std::nullopt;
  rest = after;
  return id;
}

// Up to 0.14 any text could be an id.
std::optional<std::string_view> TakeChosenId(std::string_view& rest) {
  constexpr size_t kMaxIdBytes = 128;
  const std::optional<std::string_view> id = TakeBytes(rest);
  if (!id.has_value() || id->empty() || id->size() > kMaxIdBytes) return std::nullopt;
  return std::ranges::all_of(*id, absl::ascii_isprint) ? id : std::nullopt;
}

// The id, then the variants V1 and RankN.
std::optional<std::string_view> TakeEntryStart(std::string_view& rest) {
  constexpr uint8_t kLastRank = 8;
  const std::optional<std::string_view> id = TakeGeneratedId(rest);
  if (!id.has_value() || rest.size() < 2 || rest[0] != 0) return std::nullopt;
  if (static_cast<uint8_t>(rest[1]) > kLastRank) return std::nullopt;
  rest.remove_prefix(2);
  return id;
}

bool StartsEntry(std::string_view rest) { return TakeEntryStart(rest).has_value(); }

// Tells a module's structure from the remains of a tensor that was not recognized.
class Structure {
 public:
  // False if `number` cannot follow those before it.
  bool AddNumber(uint64_t number, size_t bytes_left) {
    AddField();
    ends_with_a_value_ = number == 0;
    if (number < kMaxVariants) return true;
    items_owed_ += number;
    long_vecs_in_a_row_ = previous_long_vecs_ + 1;
    return number <= bytes_left && long_vecs_in_a_row_ <= kMaxLongVecsInARow;
  }

  void AddField() {
    items_owed_ -= items_owed_ > 0 ? 1 : 0;
    previous_long_vecs_ = std::exchange(long_vecs_in_a_row_, 0);
    ends_with_a_value_ = true;
  }

  bool IsComplete() const { return items_owed_ == 0 && ends_with_a_value_; }

 private:
  // Any larger number is a Vec's length. Every character of an id is such a number.
  static constexpr uint64_t kMaxVariants = 32;
  static constexpr int kMaxLongVecsInARow = 2;

  uint64_t items_owed_ = 0;  // Each item of a Vec is at least one field.
  int long_vecs_in_a_row_ = 0;
  int previous_long_vecs_ = 0;
  bool ends_with_a_value_ = true;  // Some, a variant and a length each promise more.
};

class Reader {
 public:
  Reader(const Bytes& content, std::string_view item, RecordBuilder& builder)
      : content_(content), rest_(item), builder_(builder), tensors_(builder.metadata()) {}

  absl::StatusOr<Record> Read() && {
    ABSL_RETURN_IF_ERROR(IsOptimizer() ? ReadOptimizer() : ReadModule());
    return std::move(builder_).FinishFromPaths(scalars_);
  }

 private:
  absl::Status Damaged(std::string_view cause) const {
    return AboutTensor(absl::StrCat(builder_.tensors().size()),
                       absl::InvalidArgumentError(
                           absl::StrCat("at byte ", rest_.data() - content_.view().data(), ", ",
                                        cause, "; the file may be truncated or damaged")));
  }

  absl::Status Add(const BincodeTensor& match, std::string_view id, bool is_parameter) {
    rest_ = match.rest;
    return tensors_.Decode(match, id, is_parameter, content_, builder_);
  }

  absl::Status ReadModule() {
    Structure structure;
    for (size_t fields = 1; !rest_.empty(); ++fields) {
      ABSL_RETURN_IF_ERROR(CheckNodeCount(fields, builder_.limits()));
      ABSL_ASSIGN_OR_RETURN(const bool is_tensor, ReadTensor());
      if (is_tensor) {
        structure.AddField();
        continue;
      }
      std::string_view after = rest_;
      const std::optional<uint64_t> number = TakeVarint(after);
      if (!number.has_value() || !structure.AddNumber(*number, after.size())) {
        return Damaged("expected a parameter or a module's structure, and found neither");
      }
      rest_ = after;
    }
    if (!structure.IsComplete()) return Damaged("the file ends in the middle of a module");
    if (builder_.tensors().empty()) return Damaged("the file ends without a tensor");
    return absl::OkStatus();
  }

  // False if none starts here.
  absl::StatusOr<bool> ReadTensor() {
    std::optional<BincodeTensor> match;
    std::optional<std::string_view> id = TakeGeneratedId(rest_);
    if (id.has_value()) {
      match = tensors_.Match(rest_);
      if (!match.has_value()) {
        return Damaged("expected its data and then a shape and a type that agree with it");
      }
    } else {
      std::string_view after = rest_;
      id = TakeChosenId(after);
      if (id.has_value()) match = tensors_.MatchFloats(after, true);
    }
    if (!match.has_value()) {
      id = "";
      match = MatchBareTensor();
    }
    if (!match.has_value()) return false;
    ABSL_RETURN_IF_ERROR(Add(*match, *id, true));
    return true;
  }

  // A record that is no module may hold tensors without ids. A Vec's length looks like the start of
  // one, but is followed by an id or by nothing but structure.
  std::optional<BincodeTensor> MatchBareTensor() const {
    constexpr size_t kLookahead = 64;
    std::optional<BincodeTensor> match = tensors_.MatchFloats(rest_, true);
    if (!match.has_value()) return std::nullopt;
    const std::string_view data = match->data.substr(0, kLookahead);
    for (size_t at = 0; at < data.size(); ++at) {
      std::string_view from = rest_.substr(data.data() - rest_.data() + at);
      if (TakeGeneratedId(from).has_value()) return std::nullopt;
    }
    const bool could_be_structure =
        match->data.size() <= sizeof(double) &&
        std::ranges::all_of(data, [](char byte) { return byte >= 0 && byte < ' '; });
    return could_be_structure ? std::nullopt : match;
  }

  bool IsOptimizer() const {
    std::string_view rest = rest_;
    if (!TakeVarint(rest).has_value() || !StartsEntry(rest)) return false;
    // A Vec that opens with an empty tensor starts the same way, so check whether a tensor follows.
    // But an optimizer's state can be misread as a tensor: its first length as the variant QFloat
    // or, after SGD's None, the next id's length as the variant Bool.
    TakeGeneratedId(rest);
    const std::optional<BincodeTensor> match = tensors_.Match(rest);
    return !match.has_value() || match->elements != BincodeTensor::Elements::kRaw ||
           match->quantized || StartsEntry(rest.substr(3));
  }

  absl::Status ReadOptimizer() {
    const uint64_t expected = *TakeVarint(rest_);
    uint64_t found = 0;
    for (std::string_view entries = rest_; !entries.empty(); ++found) {
      ABSL_RETURN_IF_ERROR(CheckTensorCount(found + 1, builder_.limits()));
      const std::string_view id = *TakeEntryStart(entries);
      size_t size = 0;
      while (size < entries.size() && !StartsEntry(entries.substr(size))) ++size;
      rest_ = entries.substr(0, size);
      entries.remove_prefix(size);
      ABSL_RETURN_IF_ERROR(ReadState(id));
    }
    if (found == expected) return absl::OkStatus();
    return Damaged(
        absl::StrCat("the optimizer's state ends after ", found, " parameters of its ", expected));
  }

  // Each of Burn's optimizers keeps a few tensors and, before them, a step count or an Option's
  // tag.
  absl::Status ReadState(std::string_view id) {
    constexpr int kMaxNumbers = 4;
    bool is_complete = false;
    for (int numbers = 0; !rest_.empty();) {
      if (const std::optional<BincodeTensor> match = tensors_.MatchFloats(rest_, false)) {
        ABSL_RETURN_IF_ERROR(Add(*match, id, false));
        is_complete = true;
        continue;
      }
      const std::optional<uint64_t> number = TakeVarint(rest_);
      // Only None, Some or the step count that opens the state, never a tensor's length.
      if (!number.has_value() || numbers == kMaxNumbers ||
          (*number > 1 && (numbers > 0 || is_complete))) {
        return Damaged("expected a tensor of an optimizer's state");
      }
      scalars_.push_back({absl::StrCat(id, ".", numbers++), *number});
      is_complete = *number == 0;
    }
    return is_complete ? absl::OkStatus() : Damaged("an optimizer's state ends too early");
  }

  const Bytes& content_;
  std::string_view rest_;
  RecordBuilder& builder_;
  BincodeTensors tensors_;
  std::vector<RecordNode> scalars_;
};

}  // namespace

absl::StatusOr<Record> ReadBincode(const Bytes& content, RecordBuilder builder) {
  std::string_view rest = content.view();
  for (const char* key : {"float", "int", "format", "version", "settings"}) {
    const std::optional<std::string_view> text = TakeBytes(rest);
    if (!text.has_value() || !utf8_range::IsStructurallyValid(*text)) {
      return absl::InvalidArgumentError(absl::StrCat("expected text for the metadata's ", key,
                                                     "; the file may be truncated or damaged"));
    }
    builder.metadata().emplace_back(key, *text);
  }
  const std::optional<DType> float_type = FindElementType(builder.metadata(), "float");
  if (!float_type.has_value() || !IsFloat(*float_type)) {
    return absl::InvalidArgumentError("the metadata names no float type");
  }
  return Reader(content, rest, builder).Read();
}

}  // namespace kiln
