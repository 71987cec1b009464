#include "server/api/open_inference/rest_infer.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "server/api/messages.h"
#include "server/api/open_inference/infer.h"
#include "server/api/open_inference/json_elements.h"
#include "server/call/state.h"

namespace kiln {
namespace {

constexpr std::string_view kJsonLengthHeader = "inference-header-content-length";

// Which outputs go after the reply's JSON, as raw bytes.
struct BinaryOutputs {
  bool Has(std::string_view name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? by_default : found->second;
  }

  bool by_default = false;
  absl::flat_hash_map<std::string, bool> by_name;
};

class RestInferReader {
 public:
  // The body is `json_bytes` of JSON, and then the binary inputs.
  RestInferReader(const absl::Cord& body, size_t json_bytes, const Limits& limits,
                  const Route::Decoded& decoded, BinaryOutputs& binary)
      : body_(body), json_bytes_(json_bytes), limits_(limits), decoded_(decoded), binary_(binary) {}

  absl::Status Read() {
    const auto id = [&](JsonValue& value) { return ReadName(value, request_.id); };
    const auto inputs = [&](JsonValue& value) {
      return value.ForEach([&](JsonValue& input) { return ReadInput(input); });
    };
    const auto outputs = [&](JsonValue& value) {
      return value.ForEach([&](JsonValue& output) { return ReadOutput(output); });
    };
    const auto parameters = [&](JsonValue& value) {
      return value.PickFields({{"binary_data_output", binary_.by_default}});
    };
    ABSL_RETURN_IF_ERROR(
        ReadJson(body_.Subcord(0, json_bytes_), decoded_.reserve, [&](JsonValue& root) {
          // KServe's client sends `model_name`, and its own server goes by the URL too.
          return root.ReadFields({{"id", id},
                                  {"inputs", inputs, JsonField::kRequired},
                                  {"outputs", outputs},
                                  {"parameters", parameters},
                                  {"model_name", kIgnoredField}});
        }));
    if (next_byte_ == body_.size()) return absl::OkStatus();
    return Invalid("the body has ", body_.size() - json_bytes_,
                   " bytes after its JSON, but the inputs' binary_data_size add up to ",
                   next_byte_ - json_bytes_);
  }

 private:
  // Names are bounded as a protobuf message's description is, and with them the number of tensors.
  absl::Status ReadName(JsonValue& value, std::string& name) {
    constexpr size_t kOverhead = 32;
    ABSL_RETURN_IF_ERROR(value.Read(name));
    description_bytes_ += name.size() + kOverhead;
    return description_bytes_ <= kMaxDescriptionBytes ? absl::OkStatus() : DescriptionTooLarge();
  }

  static absl::Status ReadParameters(JsonValue& value, const JsonField& own) {
    const auto shared = [](JsonValue& /*value*/) {
      return RefuseParameter("shared_memory_region");
    };
    const auto classes = [](JsonValue& /*value*/) { return RefuseParameter("classification"); };
    return value.PickFields({own, {"shared_memory_region", shared}, {"classification", classes}});
  }

  absl::Status ReadShape(JsonValue& value, Shape& shape) const {
    return value.ForEach([&](JsonValue& size) {
      if (shape.size() < limits_.record.rank) return size.Read(shape.emplace_back());
      return absl::ResourceExhaustedError(absl::StrCat(
          value.Place(), " has more axes than --max-rank, which is ", limits_.record.rank));
    });
  }

  absl::Status ReadData(JsonValue& value, Request::Input& input) {
    const absl::StatusOr<size_t> bytes = TakeRoom(input.spec, room_);
    ABSL_RETURN_IF_ERROR(About("tensor " + Quoted(input.name), bytes.status()));
    // Before any memory is set aside for what the shape claims.
    if (input.spec.elements() > json_bytes_) {
      return Invalid(value.Place(), " has fewer than the ", input.spec.elements(), " elements of ",
                     input.spec);
    }
    ABSL_RETURN_IF_ERROR(decoded_.reserve(*bytes));
    ABSL_ASSIGN_OR_RETURN(input.data, ReadElements(value, input.spec));
    return absl::OkStatus();
  }

  absl::Status ReadInput(JsonValue& tensor) {
    Request::Input& input = request_.inputs.emplace_back();
    std::optional<uint64_t> binary_bytes;
    bool has_data = false;
    const auto name = [&](JsonValue& value) { return ReadName(value, input.name); };
    const auto shape = [&](JsonValue& value) { return ReadShape(value, input.spec.shape); };
    const auto datatype = [&](JsonValue& value) -> absl::Status {
      std::string text;
      ABSL_RETURN_IF_ERROR(value.Read(text));
      ABSL_ASSIGN_OR_RETURN(input.spec.dtype, ParseDatatype(text));
      return absl::OkStatus();
    };
    const auto parameters = [&](JsonValue& value) {
      return ReadParameters(value, {"binary_data_size", binary_bytes});
    };
    const auto data = [&](JsonValue& value) {
      has_data = true;
      return ReadData(value, input);
    };
    ABSL_RETURN_IF_ERROR(tensor.ReadFields({{"name", name, JsonField::kRequired},
                                            {"shape", shape, JsonField::kRequired},
                                            {"datatype", datatype, JsonField::kRequired},
                                            {"parameters", parameters},
                                            {"data", data, JsonField::kLast}}));
    if (has_data == binary_bytes.has_value()) {
      return Invalid(tensor.Place(), " must have either data or the parameter binary_data_size");
    }
    if (has_data) return absl::OkStatus();
    if (*binary_bytes > body_.size() - next_byte_) {
      return Invalid(tensor.Place(), " has a binary_data_size of ", *binary_bytes, ", but only ",
                     body_.size() - next_byte_, " bytes of the body are left for it");
    }
    input.data = body_.Subcord(next_byte_, *binary_bytes);
    next_byte_ += *binary_bytes;
    return absl::OkStatus();
  }

  absl::Status ReadOutput(JsonValue& tensor) {
    std::string& output = request_.outputs.emplace_back();
    std::optional<bool> binary;
    const auto name = [&](JsonValue& value) { return ReadName(value, output); };
    const auto parameters = [&](JsonValue& value) {
      return ReadParameters(value, {"binary_data", binary});
    };
    ABSL_RETURN_IF_ERROR(
        tensor.ReadFields({{"name", name, JsonField::kRequired}, {"parameters", parameters}}));
    if (binary) binary_.by_name[output] = *binary;
    return absl::OkStatus();
  }

  const absl::Cord& body_;
  const size_t json_bytes_;
  const Limits& limits_;
  const Route::Decoded& decoded_;
  BinaryOutputs& binary_;
  Request& request_ = decoded_.request;
  size_t next_byte_ = json_bytes_;
  size_t room_ = limits_.request_bytes;
  size_t description_bytes_ = 0;
};

// A body with no JSON is the model's only input, and its length gives that input's free size.
absl::Status TakeBareInput(const absl::Cord& body, const ServerState& state, Request& request) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model,
                        state.repository.Find(*request.model, request.version));
  // The engine says why such a model cannot run.
  if (model->graph == nullptr) return absl::OkStatus();
  const NamedSpecs& inputs = model->graph->inputs();
  if (inputs.size() != 1 || std::ranges::count(inputs.begin()->value.shape, kUnknownSize) > 1) {
    return Invalid(
        "a body with no JSON needs a model that has one input, with at most one free size");
  }
  Request::Input& input =
      request.inputs.emplace_back(std::string(inputs.begin()->name), inputs.begin()->value, body);
  const auto free = std::ranges::find(input.spec.shape, kUnknownSize);
  if (free == input.spec.shape.end()) return absl::OkStatus();
  *free = 1;
  *free = body.size() / std::max<size_t>(input.spec.bytes(), 1);
  return absl::OkStatus();
}

absl::StatusOr<absl::Cord> EncodeRestInfer(const Request& request, const Response& response,
                                           const BinaryOutputs& binary, Reserve reserve,
                                           HttpExchange& http) {
  size_t most_bytes = 0;
  bool any_text = false;
  for (const auto& [name, tensor] : response.outputs) {
    any_text = any_text || !binary.Has(name);
    most_bytes += tensor.spec().bytes() + (binary.Has(name) ? 0 : MostElementsText(tensor.spec()));
  }
  if (any_text) {
    ABSL_RETURN_IF_ERROR(About("the reply as JSON, which is larger than with binary_data_output",
                               reserve(most_bytes)));
  }
  JsonWriter json;
  json.BeginObject().Field("model_name", response.model->name);
  json.Field("model_version", absl::StrCat(response.model->version)).Field("id", request.id);
  if (!response.warnings.empty()) {
    json.Key("parameters").BeginObject().Field("warnings", JoinWarnings(response)).EndObject();
  }
  std::optional<absl::Cord> tail;
  json.Key("outputs").BeginArray();
  for (const auto& [name, tensor] : response.outputs) {
    json.BeginObject().Field("name", name).Field("datatype", Name(tensor.dtype()));
    json.Key("shape").List(tensor.shape());
    if (binary.Has(name)) {
      json.Key("parameters").BeginObject().Field("binary_data_size", tensor.spec().bytes());
      json.EndObject();
      (tail ? *tail : tail.emplace()).Append(AsCord(tensor));
    } else {
      WriteElements(tensor, json.Key("data"));
    }
    json.EndObject();
  }
  absl::Cord reply = json.EndArray().EndObject().Take();
  if (!tail) return reply;
  http.content_type = "application/octet-stream";
  http.reply_headers.emplace_back(kJsonLengthHeader, absl::StrCat(reply.size()));
  reply.Append(*std::move(tail));
  return reply;
}

}  // namespace

absl::Status DecodeRestInfer(const absl::Cord& body, const Limits& limits, Route::Decoded decoded) {
  HttpExchange& http = *decoded.http;
  decoded.request.model = http.model;
  ABSL_ASSIGN_OR_RETURN(decoded.request.version, ParseOptionalVersion(http.version));
  size_t json_bytes = body.size();
  const std::string* length = FindHeader(http.headers, kJsonLengthHeader);
  if (length != nullptr && (!absl::SimpleAtoi(*length, &json_bytes) || json_bytes > body.size())) {
    return Invalid("Inference-Header-Content-Length must be a number of bytes up to the body's ",
                   body.size(), ", but is ", Quoted(*length));
  }
  const bool bare = length != nullptr && json_bytes == 0;
  BinaryOutputs binary{.by_default = bare};
  ABSL_RETURN_IF_ERROR(bare ? TakeBareInput(body, decoded.state, decoded.request)
                            : RestInferReader(body, json_bytes, limits, decoded, binary).Read());
  decoded.encoder = [&http, binary = std::move(binary)](const Request& request,
                                                        const Response& response, Reserve reserve) {
    return EncodeRestInfer(request, response, binary, reserve, http);
  };
  return absl::OkStatus();
}

}  // namespace kiln
