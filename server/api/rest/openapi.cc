// /openapi.json. Its paths are written from the routes, and its schemas are openapi_schemas.json.

#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/api/json/writer.h"
#include "server/api/rest/tei.h"
#include "server/api/routes.h"

namespace kiln {
namespace {

constexpr char kSchemas[] =
#include "openapi_schemas.inc"
    ;

void WriteContent(std::string_view schema, JsonWriter& json) {
  if (schema.empty()) return;
  json.Key("content").BeginObject().Key("application/json").BeginObject().Key("schema");
  json.BeginObject().Field("$ref", absl::StrCat("#/components/schemas/", schema)).EndObject();
  json.EndObject().EndObject();
}

void WriteParameter(std::string_view name, bool in_path, JsonWriter& json) {
  json.BeginObject().Field("name", name).Field("in", in_path ? "path" : "query");
  json.Field("required", in_path).Key("schema").Raw(R"({"type":"string"})").EndObject();
}

void WriteOperation(const HttpRoute& route, JsonWriter& json) {
  const HttpRoute::Description& description = route.description;
  json.BeginObject().Field("summary", description.summary).Key("parameters").BeginArray();
  const bool takes_text =
      route.route.runs == Route::Runs::kOnTasks || description.reply == "TeiInfo";
  for (const std::string_view name : {"model", "version"}) {
    const bool in_path = absl::StrContains(route.pattern, absl::StrCat("{", name, "}"));
    if (in_path || takes_text) WriteParameter(name, in_path, json);
  }
  json.EndArray();
  if (route.route.role == Role::kAnyone) json.Key("security").Raw("[]");
  if (route.route.role == Role::kAdmin) json.Key("security").Raw(R"([{"token":[]}])");
  if (!description.request.empty()) {
    json.Key("requestBody").BeginObject().Field("required", route.route.carries_tensors());
    WriteContent(description.request, json);
    json.EndObject();
  }
  json.Key("responses").BeginObject().Key("200").BeginObject().Field("description", "Success");
  WriteContent(description.reply, json);
  json.EndObject().Key("default").BeginObject().Field("description", "An error");
  WriteContent(description.error, json);
  json.EndObject().EndObject().EndObject();
}

absl::Cord WriteOpenApi() {
  JsonWriter json;
  json.BeginObject().Field("openapi", "3.1.0");
  json.Key("info").BeginObject().Field("title", "Kiln").Field("version", KILN_VERSION).EndObject();
  json.Key("security").Raw(R"([{},{"token":[]}])").Key("paths").BeginObject();
  for (const HttpRoute& route : AllHttpRoutes()) {
    json.Key(route.pattern).BeginObject().Key(absl::AsciiStrToLower(route.method));
    WriteOperation(route, json);
    json.EndObject();
  }
  json.EndObject().Key("components").BeginObject().Key("schemas").Raw(kSchemas);
  json.Key("securitySchemes").Raw(R"({"token":{"type":"http","scheme":"bearer"}})");
  return json.EndObject().EndObject().Take();
}

absl::StatusOr<absl::Cord> GetOpenApi(const ActionContext& /*context*/, HttpExchange& /*http*/) {
  static const absl::NoDestructor<absl::Cord> kDocument(WriteOpenApi());
  return *kDocument;
}

constexpr HttpRoute kOpenApiRoutes[] = {
    {"GET",
     "/openapi.json",
     {.path = "OpenApi",
      .role = Role::kCaller,
      .runs = Route::Runs::kAtOnce,
      .decode = DecodeGet<GetOpenApi>,
      .records_success = false},
     TeiError,
     {"This document", "", "OpenApi", "TeiError"}},
};

}  // namespace

std::span<const HttpRoute> OpenApiRoutes() { return kOpenApiRoutes; }

}  // namespace kiln
