// Parses one HTTP/1.1 request as its bytes arrive.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/call/http_route.h"

namespace kiln {

struct RequestHead {
  std::string method;
  std::string target;
  // The values of a repeated header are joined with commas.
  HttpHeaders headers;
  // None for a chunked body.
  std::optional<size_t> body_bytes;
  bool keep_alive = false;
  // The caller waits for "100 Continue" before it sends the body.
  bool expects_continue = false;
};

// Not thread-safe.
class RequestParser {
 public:
  // Bounds the request line and the headers together, and so what Feed() may leave untaken.
  static constexpr size_t kMaxHeadBytes = 32 << 10;

  RequestParser();
  ~RequestParser();

  // Takes what it can from the start of `bytes`, and returns how much. Give it the rest again, with
  // what follows. It stops after the head, and after the body. It cannot go on after an error.
  absl::StatusOr<size_t> Feed(std::string_view bytes);

  bool has_head() const;
  bool done() const;

  // As much of each as has been parsed. The caller may take the headers once has_head(), and the
  // body at any time.
  RequestHead head;
  absl::Cord body;

 private:
  class Beast;
  const std::unique_ptr<Beast> beast_;
};

}  // namespace kiln
