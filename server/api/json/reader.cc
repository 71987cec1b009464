#include "server/api/json/reader.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"
#include "core/image/format.h"
#include "server/call/http_route.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

namespace ondemand = simdjson::ondemand;

// More than the nesting of a tensor of the highest rank that --max-rank allows.
constexpr int kMaxJsonDepth = 80;

struct JsonDocument {
  std::string text;
  ondemand::parser parser;
  ondemand::document root;
};

absl::Status NotJson(std::string_view why) {
  return WithHttpCode(400, Invalid("the body is not valid JSON: ", why));
}

std::string_view Explain(simdjson::error_code error) {
  switch (error) {
    case simdjson::EMPTY:
      return "it is empty";
    case simdjson::UNCLOSED_STRING:
      return "a string is never closed";
    case simdjson::UNESCAPED_CHARS:
      return "a string has a line break or another control character that is not escaped";
    case simdjson::STRING_ERROR:
      return "a string has a bad escape, or half of a surrogate pair, which is not a character";
    case simdjson::INCOMPLETE_ARRAY_OR_OBJECT:
      return "it does not end with the brace that closes its object";
    default:
      return "a value, a quote, a comma or a bracket is missing or out of place";
  }
}

absl::Status Malformed(JsonDocument& document, simdjson::error_code error) {
  const char* at = nullptr;
  if (document.root.current_location().get(at) != simdjson::SUCCESS) return NotJson(Explain(error));
  return NotJson(absl::StrCat(Explain(error), ", near byte ", at - document.text.data()));
}

// Unlike simdjson's own getters, this leaves the parser's buffer for strings untouched, so a long
// text takes memory once.
simdjson::error_code Unescape(const JsonDocument& document, ondemand::raw_json_string raw,
                              size_t raw_bytes, std::string& text) {
  text.resize(raw_bytes + simdjson::SIMDJSON_PADDING);
  auto* end = reinterpret_cast<uint8_t*>(text.data());
  std::string_view unescaped;
  const simdjson::error_code error = document.parser.unescape(raw, end).get(unescaped);
  text.resize(error == simdjson::SUCCESS ? unescaped.size() : 0);
  return error;
}

// The parser's index has four bytes for each token. Every token but the first either is one of
// these characters or follows one.
size_t IndexBytes(const absl::Cord& text) {
  size_t marks = 0;
  for (const std::string_view chunk : text.Chunks()) {
    for (const unsigned char c : chunk) {
      const unsigned char lower = c | 0x20;
      marks += (c <= ' ') | (c == '"') | (c == ',') | (c == ':') | (lower == '{') | (lower == '}');
    }
  }
  return 4 * std::min(text.size(), 2 * marks + 1);
}

absl::Status CheckEncoding(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    return NotJson("it looks like UTF-16, but must be UTF-8");
  }
  const size_t valid = utf8_range::SpanStructurallyValid(text);
  if (valid == text.size()) return absl::OkStatus();
  if (const std::string_view format = ImageFormat(text); !format.empty()) {
    return NotJson(
        absl::StrCat("it is a ", format, " file; put an image in the JSON as a data: URL"));
  }
  return NotJson(absl::StrCat("it must be UTF-8, but byte ", valid, " is not"));
}

}  // namespace

struct JsonValue::Cursor {
  Cursor Child(ondemand::value child, std::string_view child_key, size_t child_index = 0) const {
    return {document, child, this, child_key, child_index, depth + 1};
  }

  std::string_view Token() { return absl::StripTrailingAsciiWhitespace(value.raw_json_token()); }

  // Calls `visit(key, value)` for each field.
  template <typename Visit>
  absl::Status ForEachField(ondemand::object& object, Visit visit) const {
    std::string name;
    for (auto each : object) {
      ondemand::field field;
      simdjson::error_code error = std::move(each).get(field);
      if (!error) error = Unescape(document, field.key(), field.escaped_key().size(), name);
      if (error) return Malformed(document, error);
      Cursor cursor = Child(field.value(), name);
      JsonValue child(cursor);
      ABSL_RETURN_IF_ERROR(visit(name, child));
    }
    return absl::OkStatus();
  }

  JsonDocument& document;
  ondemand::value value;
  const Cursor* parent = nullptr;
  // Its key in an object. If that has no data, it is at `index` in an array.
  std::string_view key;
  size_t index = 0;
  int depth = 0;
};

JsonValue::Kind JsonValue::kind() const {
  ondemand::json_type type = ondemand::json_type::unknown;
  if (cursor_.value.type().get(type)) return Kind::kMalformed;
  switch (type) {
    case ondemand::json_type::null:
      return cursor_.Token() == "null" ? Kind::kNull : Kind::kMalformed;
    case ondemand::json_type::boolean:
      return cursor_.Token() == "true" || cursor_.Token() == "false" ? Kind::kBool
                                                                     : Kind::kMalformed;
    case ondemand::json_type::number:
      return Kind::kNumber;
    case ondemand::json_type::string:
      return Kind::kString;
    case ondemand::json_type::array:
      return Kind::kArray;
    case ondemand::json_type::object:
      return Kind::kObject;
    default:
      return Kind::kMalformed;
  }
}

std::string JsonValue::Place() const {
  constexpr size_t kMostShown = 64;
  std::string place;
  for (const Cursor* at = &cursor_; at->parent != nullptr; at = at->parent) {
    place.insert(0, at->key.data() == nullptr
                        ? absl::StrCat("[", at->index, "]")
                        : absl::StrCat(".", Printable(at->key.substr(0, kMostShown))));
  }
  return place.empty() ? "the body" : place.substr(1);
}

absl::Status JsonValue::MustBe(std::string_view expected) const {
  constexpr size_t kMostShown = 32;
  const Kind actual = kind();
  if (actual == Kind::kMalformed) return Malformed(cursor_.document, simdjson::TAPE_ERROR);
  const std::string found = actual == Kind::kString  ? "a string"
                            : actual == Kind::kArray ? "a list"
                            : actual == Kind::kObject
                                ? "an object"
                                : Printable(cursor_.Token().substr(0, kMostShown));
  return Invalid(Place(), " must be ", expected, ", but is ", found);
}

absl::Status JsonValue::Read(bool& value) {
  return cursor_.value.get_bool().get(value) ? MustBe("true or false") : absl::OkStatus();
}

absl::Status JsonValue::Read(std::string& value) {
  if (kind() != Kind::kString) return MustBe("a string");
  const size_t raw_bytes = cursor_.Token().size();
  ondemand::raw_json_string raw;
  simdjson::error_code error = cursor_.value.get_raw_json_string().get(raw);
  if (!error) error = Unescape(cursor_.document, raw, raw_bytes, value);
  return error ? NotJson(absl::StrCat("at ", Place(), ", ", Explain(error))) : absl::OkStatus();
}

absl::Status JsonValue::Read(int32_t& value) {
  int64_t wide = 0;
  ABSL_RETURN_IF_ERROR(Read(wide));
  value = static_cast<int32_t>(wide);
  return value == wide ? absl::OkStatus() : MustBe("an integer of at most 32 bits");
}

absl::Status JsonValue::Read(int64_t& value) {
  if (!cursor_.value.get_int64().get(value)) return absl::OkStatus();
  // From here on, a double may have been rounded to a whole number.
  constexpr double kExactBelow = 0x1p52;
  double real = 0;
  if (cursor_.value.get_double().get(real) || real != std::trunc(real)) return MustBe("an integer");
  if (std::abs(real) >= kExactBelow) return MustBe("an integer of at most 64 bits, in digits");
  value = static_cast<int64_t>(real);
  return absl::OkStatus();
}

absl::Status JsonValue::Read(uint64_t& value) {
  if (!cursor_.value.get_uint64().get(value)) return absl::OkStatus();
  int64_t number = 0;
  ABSL_RETURN_IF_ERROR(Read(number));
  value = number;
  return number >= 0 ? absl::OkStatus() : MustBe("at least 0");
}

absl::Status JsonValue::Read(double& value) {
  if (!cursor_.value.get_double().get(value)) return absl::OkStatus();
  std::string_view word = cursor_.Token();
  if (absl::ConsumePrefix(&word, "\"")) absl::ConsumeSuffix(&word, "\"");
  const double sign = absl::ConsumePrefix(&word, "-") ? -1 : 1;
  if (word != "NaN" && word != "Infinity") return MustBe("a number");
  value = word == "NaN" ? std::numeric_limits<double>::quiet_NaN()
                        : sign * std::numeric_limits<double>::infinity();
  return absl::OkStatus();
}

absl::Status JsonValue::ForEach(Visitor visit) {
  if (kind() != Kind::kArray) return MustBe("a list");
  if (cursor_.depth >= kMaxJsonDepth) {
    return NotJson(absl::StrCat("it nests more than ", kMaxJsonDepth, " deep"));
  }
  ondemand::array array;
  if (const auto error = cursor_.value.get_array().get(array)) {
    return Malformed(cursor_.document, error);
  }
  size_t index = 0;
  for (auto each : array) {
    ondemand::value element;
    if (const auto error = each.get(element)) return Malformed(cursor_.document, error);
    Cursor cursor = cursor_.Child(element, {}, index++);
    JsonValue child(cursor);
    ABSL_RETURN_IF_ERROR(visit(child));
  }
  return absl::OkStatus();
}

absl::Status JsonValue::ReadFields(std::initializer_list<JsonField> fields,
                                   std::span<const JsonField> more) {
  return ReadObject(fields, more, /*skip_others=*/false);
}

absl::Status JsonValue::PickFields(std::initializer_list<JsonField> fields) {
  return ReadObject(fields, {}, /*skip_others=*/true);
}

absl::Status JsonValue::ReadObject(std::span<const JsonField> own, std::span<const JsonField> more,
                                   bool skip_others) {
  if (kind() != Kind::kObject) return MustBe("an object");
  if (cursor_.depth >= kMaxJsonDepth) {
    return NotJson(absl::StrCat("it nests more than ", kMaxJsonDepth, " deep"));
  }
  struct Slot {
    const JsonField* field;
    bool seen = false;
    bool given = false;
  };
  absl::InlinedVector<Slot, 16> slots;
  for (const std::span<const JsonField> fields : {own, more}) {
    for (const JsonField& field : fields) slots.push_back({&field});
  }
  const auto unknown = [&](std::string_view name) {
    std::vector<std::string_view> names;
    for (const Slot& slot : slots) names.push_back(slot.field->name());
    return Invalid(Place(), " has the field ", Quoted(name), Suggestion(name, names),
                   ", which Kiln does not take; it takes ", ListNames(names));
  };
  const JsonField* last = nullptr;
  const auto read = [&](std::string_view name, JsonValue& value) {
    const auto slot =
        std::ranges::find(slots, name, [](const Slot& each) { return each.field->name(); });
    const bool null = value.kind() == Kind::kNull;
    if (slot == slots.end()) return skip_others || null ? value.Skip() : unknown(name);
    if (std::exchange(slot->seen, true)) return Invalid(value.Place(), " is given twice");
    slot->given = !null;
    if (slot->given && slot->field->need() == JsonField::kLast) last = slot->field;
    return null || slot->field == last ? absl::OkStatus() : slot->field->Read(value);
  };

  ondemand::object object;
  if (const auto error = cursor_.value.get_object().get(object)) {
    return Malformed(cursor_.document, error);
  }
  ABSL_RETURN_IF_ERROR(cursor_.ForEachField(object, read));
  for (const Slot& slot : slots) {
    if (slot.field->need() == JsonField::kRequired && !slot.given) {
      return Invalid(Place(), " lacks the field ", Quoted(slot.field->name()));
    }
  }
  if (last == nullptr) return absl::OkStatus();
  if (const auto error = object.reset().error()) return Malformed(cursor_.document, error);
  return cursor_.ForEachField(object, [last](std::string_view name, JsonValue& value) {
    return name == last->name() ? last->Read(value) : absl::OkStatus();
  });
}

absl::Status JsonValue::Skip() {
  switch (kind()) {
    case Kind::kNull:
    case Kind::kBool:
      return absl::OkStatus();
    case Kind::kArray:
      return ForEach(kIgnoredField);
    case Kind::kObject:
      return PickFields({});
    case Kind::kString: {
      std::string text;
      return Read(text);
    }
    default:
      if (!cursor_.value.get_double().error()) return absl::OkStatus();
      return Malformed(cursor_.document, simdjson::TAPE_ERROR);
  }
}

absl::Status ReadJson(const absl::Cord& text, Reserve reserve, JsonValue::Visitor visit) {
  ABSL_RETURN_IF_ERROR(reserve(2 * text.size() + IndexBytes(text)));
  JsonDocument document;
  document.text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  absl::AppendCordToString(text, &document.text);
  document.text.append(simdjson::SIMDJSON_PADDING, ' ');
  const std::string_view json(document.text.data(), text.size());

  // simdjson skips a byte order mark.
  if (const auto error = document.parser.iterate(json, document.text.size()).get(document.root)) {
    ABSL_RETURN_IF_ERROR(CheckEncoding(json));
    if (error == simdjson::MEMALLOC) return absl::ResourceExhaustedError("there is no memory");
    return NotJson(Explain(error));
  }
  ondemand::json_type type = ondemand::json_type::unknown;
  if (document.root.type().get(type) || type != ondemand::json_type::object) {
    ABSL_RETURN_IF_ERROR(CheckEncoding(json));
    return WithHttpCode(
        400, Invalid("the body must be a JSON object, but begins ", Quoted(json.substr(0, 20))));
  }
  JsonValue::Cursor cursor{document};
  if (const auto error = document.root.get_value().get(cursor.value)) {
    ABSL_RETURN_IF_ERROR(CheckEncoding(json));
    return NotJson(Explain(error));
  }
  JsonValue root(cursor);
  ABSL_RETURN_IF_ERROR(visit(root));
  return document.root.at_end() ? absl::OkStatus() : NotJson("there is more after its object");
}

}  // namespace kiln
