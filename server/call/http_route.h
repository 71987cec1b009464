// What a route that is served over HTTP has besides its bodies.

#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "server/call/route.h"

namespace kiln {

// Each name is in lower case, and appears once.
using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

// Null if there is no such header.
inline const std::string* FindHeader(const HttpHeaders& headers, std::string_view name) {
  const auto found = std::ranges::find(headers, name, &HttpHeaders::value_type::first);
  return found == headers.end() ? nullptr : &found->second;
}

// One request's target and headers, and its reply's. It outlives the request's action or task.
struct HttpExchange {
  HttpHeaders headers;
  // From the path or the query, as valid UTF-8. Each is empty if neither has it.
  std::string model;
  std::string version;
  // The name of some other parameter of the query, if it has one.
  std::string other_parameter;

  // The route sets these for a reply that is not an error.
  int code = 200;
  std::string_view content_type = "application/json";
  HttpHeaders reply_headers;
  // How much of the request a task's reply repeats, which the task does not reserve memory for.
  size_t echoed_bytes = 0;
};

inline constexpr std::string_view kHttpCodePayload = "kiln/http-code";

// Gives an error this HTTP status code, in place of the one that follows from its own code.
inline absl::Status WithHttpCode(int code, absl::Status status) {
  status.SetPayload(kHttpCodePayload, absl::Cord(absl::StrCat(code)));
  return status;
}

// Returns the body of an error as one API has it. It may change `code`.
using ErrorShape = absl::Cord (*)(const absl::Status& status, int& code);

// The `decode` of a route that has no body, and is answered by `Answer(context, exchange)`.
template <auto Answer>
absl::Status DecodeGet(const absl::Cord& /*body*/, const Limits& /*limits*/,
                       Route::Decoded decoded) {
  decoded.action = [http = decoded.http](const ActionContext& context) {
    return Answer(context, *http);
  };
  return absl::OkStatus();
}

struct HttpRoute {
  // For /openapi.json. Each body is the name of a schema, or empty if there is none.
  struct Description {
    std::string_view summary;
    std::string_view request;
    std::string_view reply;
    std::string_view error;
  };

  // "GET", which serves HEAD too, or "POST".
  std::string_view method;
  // As in OpenAPI, with the variables {model} and {version}. A model may have a slash, as a Hub id
  // does.
  std::string_view pattern;
  // Its `path` is only its name in the metrics, which is that of the like method of gRPC.
  Route route;
  ErrorShape error_shape;
  Description description;
};

}  // namespace kiln
