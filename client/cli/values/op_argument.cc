#include "client/cli/values/op_argument.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/values/inputs.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"

namespace kiln {
namespace {

namespace pb = google::protobuf;
using Json = nlohmann::json;

// The op that Burn's nameless options are for.
constexpr std::string_view kBurnOptionsOp = "conv_transpose1d";

std::vector<std::string_view> FieldNames(const pb::Descriptor& message) {
  std::vector<std::string_view> names;
  names.reserve(message.field_count());
  for (int i = 0; i < message.field_count(); ++i) names.push_back(message.field(i)->name());
  return names;
}

absl::StatusOr<pb::Message*> ChooseOp(std::string_view name, v1::Op& op) {
  const pb::FieldDescriptor* field = v1::Op::descriptor()->FindFieldByName(name);
  if (field == nullptr) {
    const std::vector<std::string_view> ops = FieldNames(*v1::Op::descriptor());
    return absl::InvalidArgumentError(absl::StrCat(Quoted(name), " is not an op",
                                                   Suggestion(name, ops), "; the ops are ",
                                                   absl::StrJoin(ops, ", ")));
  }
  return v1::Op::GetReflection()->MutableMessage(&op, field);
}

absl::Status BadAttributes(std::string_view cause, const pb::Message& attributes) {
  return absl::InvalidArgumentError(
      absl::StrCat(absl::StripSuffix(cause, "."), "; the attributes are ",
                   ListNames(FieldNames(*attributes.GetDescriptor()))));
}

// Whether `text` opens a JSON object that has a key. In the text format, names have no quotes.
bool OpensJsonObject(std::string_view text) {
  return absl::ConsumePrefix(&text, "{") &&
         absl::StripLeadingAsciiWhitespace(text).starts_with('"');
}

absl::StatusOr<Json> ParseJsonObject(std::string_view text) {
  constexpr int kMaxDepth = 8;
  absl::Status status;
  std::set<std::string> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxDepth) {
      status.Update(absl::InvalidArgumentError("the op's JSON is nested too deeply"));
    } else if (event == Json::parse_event_t::key && !keys.insert(parsed).second) {
      // The parser would silently keep a repeated key's last value.
      status.Update(absl::InvalidArgumentError(
          absl::StrCat(Quoted(parsed.get<std::string>()), " is given twice")));
    }
    return true;
  };
  try {
    Json json = Json::parse(text, check);
    if (!status.ok()) return status;
    return json;
  } catch (const Json::exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("the op is not valid JSON: ", JsonErrorMessage(error.what())));
  }
}

absl::Status ReadJsonAttributes(const Json& json, pb::Message& attributes) {
  Json plain = Json::object();
  for (const auto& [key, value] : json.items()) {
    const pb::FieldDescriptor* field = attributes.GetDescriptor()->FindFieldByName(key);
    if (field == nullptr) return BadAttributes(Quoted(key) + " is unknown", attributes);
    const bool wrapped = value.is_array() && !field->is_repeated();
    if (wrapped && (value.size() != 1 || value.front().is_array() || value.front().is_null())) {
      return absl::InvalidArgumentError(
          absl::StrCat(key, " takes one value, but got ", Quoted(value.dump())));
    }
    plain[key] = wrapped ? value.front() : value;
    // One at a time, because protobuf's own message does not always name the field.
    if (!pb::json::JsonStringToMessage(plain.dump(), &attributes).ok()) {
      if (value.is_object() && field->message_type() != nullptr && !field->is_repeated()) {
        pb::Message& inner = *attributes.GetReflection()->MutableMessage(&attributes, field);
        ABSL_RETURN_IF_ERROR(About(key, ReadJsonAttributes(value, inner)));
      }
      return absl::InvalidArgumentError(absl::StrCat("expected ", field->type_name(), " for ", key,
                                                     ", but got ", Printable(value.dump())));
    }
  }
  return absl::OkStatus();
}

class FirstError : public pb::io::ErrorCollector {
 public:
  void RecordError(int /*line*/, int /*column*/, std::string_view text) override {
    if (message.empty()) message = text;
  }
  std::string message;
};

absl::Status ReadTextOp(std::string_view text, const pb::Message& attributes, v1::Op& op) {
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  v1::Op parsed;
  if (!parser.ParseFromString(text, &parsed)) return BadAttributes(error.message, attributes);
  op = std::move(parsed);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Op> ParseOpArgument(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty()) return absl::InvalidArgumentError("the op is empty");
  std::string name(text.substr(0, text.find_first_of("{<: \t\r\n")));
  std::string_view body = absl::StripLeadingAsciiWhitespace(text.substr(name.size()));
  body = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(body, ":"));
  if (body.starts_with('{') && body.ends_with('}')) {
    // JSON that was pasted between the braces.
    const std::string_view inner = absl::StripAsciiWhitespace(body.substr(1, body.size() - 2));
    if (OpensJsonObject(inner)) body = inner;
  }

  Json json;
  if (OpensJsonObject(body)) {
    ABSL_ASSIGN_OR_RETURN(json, ParseJsonObject(body));
    if (name.empty() && json.size() == 1 && json.front().is_object()) {
      name = json.begin().key();
      json = Json(json.front());
    } else if (name.empty()) {
      name = kBurnOptionsOp;
    }
  }
  v1::Op op;
  ABSL_ASSIGN_OR_RETURN(pb::Message * attributes, ChooseOp(name.empty() ? text : name, op));
  if (json.is_object()) {
    ABSL_RETURN_IF_ERROR(About(name, ReadJsonAttributes(json, *attributes)));
  } else if (!body.empty()) {
    ABSL_RETURN_IF_ERROR(About(name, ReadTextOp(text, *attributes, op)));
  }
  return op;
}

DType UsualInputType(const v1::Op& op, std::string_view input) {
  const bool logic =
      op.has_bool_not() || op.has_bool_and() || op.has_bool_or() || op.has_bool_xor();
  if (logic || input.starts_with("mask")) return DType::kBool;
  const bool bitwise = op.has_bitwise_not() || op.has_bitwise_and() || op.has_bitwise_or() ||
                       op.has_bitwise_xor() || op.has_bitwise_left_shift() ||
                       op.has_bitwise_right_shift();
  if (bitwise || op.has_int_div() || input == "indices" || input == "lengths" ||
      input == "starts" || ((op.has_embedding() || op.has_positions()) && input == "x")) {
    return DType::kInt64;
  }
  const bool quantized =
      (op.has_quantized_batch_norm() &&
       (input == "t" || input == "m" || input == "v" || input == "beta" || input == "gamma")) ||
      (op.has_dequantize() && input == "x");
  return quantized ? DType::kUint8 : DType::kFp32;
}

}  // namespace kiln
