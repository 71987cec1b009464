// A reply as HTTP has it, and the one that stands for an absl::Status.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/call/http_route.h"

namespace kiln {

struct HttpReply {
  // Repeats the request's x-request-id, unless that is very long.
  void RepeatId(const HttpHeaders& request);
  // The status line and the headers, with the empty line after them.
  std::string FormatHead(bool keep_alive) const;

  int code = 200;
  std::string_view content_type = "application/json";
  HttpHeaders headers;
  absl::Cord body;
};

// `status` is an error.
HttpReply ErrorReply(const absl::Status& status, ErrorShape shape);

}  // namespace kiln
