#include "server/http/reply.h"

#include <boost/beast/http/status.hpp>
#include <ctime>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/errors/refusal.h"

namespace kiln {
namespace {

// nginx's code for a caller that has left.
constexpr int kCallerLeft = 499;

int HttpCodeOf(const absl::Status& status) {
  int code = 0;
  const std::optional<absl::Cord> chosen = status.GetPayload(kHttpCodePayload);
  if (chosen && absl::SimpleAtoi(std::string(*chosen), &code)) return code;
  const std::string reason = RefusalReason(status);
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kFailedPrecondition:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kAborted:
      return 409;
    // Clients retry a 429, which is no use against a limit on one request.
    case absl::StatusCode::kResourceExhausted:
      return IsOverload(status) ? 429 : 413;
    case absl::StatusCode::kCancelled:
      return kCallerLeft;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return reason == "read_timeout" ? 408 : 504;
    default:
      return 500;
  }
}

const std::string& DateNow() {
  thread_local std::time_t second = 0;
  thread_local std::string date;
  if (const std::time_t now = std::time(nullptr); now != second) {
    second = now;
    date = absl::FormatTime("%a, %d %b %Y %H:%M:%S GMT", absl::FromTimeT(now), absl::UTCTimeZone());
  }
  return date;
}

}  // namespace

void HttpReply::RepeatId(const HttpHeaders& request) {
  constexpr size_t kMostBytes = 256;
  const std::string* id = FindHeader(request, "x-request-id");
  if (id != nullptr && !id->empty() && id->size() <= kMostBytes) {
    headers.emplace_back("x-request-id", *id);
  }
}

std::string HttpReply::FormatHead(bool keep_alive) const {
  namespace http = boost::beast::http;
  const std::string_view reason = code == kCallerLeft
                                      ? "Client Closed Request"
                                      : http::obsolete_reason(http::int_to_status(code));
  std::string head = absl::StrCat("HTTP/1.1 ", code, " ", reason, "\r\ndate: ", DateNow(),
                                  "\r\ncontent-length: ", body.size(),
                                  "\r\nconnection: ", keep_alive ? "keep-alive" : "close", "\r\n");
  if (!body.empty()) absl::StrAppend(&head, "content-type: ", content_type, "\r\n");
  for (const auto& [name, value] : headers) absl::StrAppend(&head, name, ": ", value, "\r\n");
  head += "\r\n";
  return head;
}

HttpReply ErrorReply(const absl::Status& status, ErrorShape shape) {
  HttpReply reply{.code = HttpCodeOf(status)};
  reply.body = shape(status, reply.code);
  if (reply.code == 401) reply.headers.emplace_back("www-authenticate", "Bearer");
  if (reply.code == 429 || reply.code == 503) reply.headers.emplace_back("retry-after", "1");
  // OpenAI's and Cohere's clients prefer this to whole seconds.
  if (reply.code == 429) reply.headers.emplace_back("retry-after-ms", absl::StrCat(kRetryAfterMs));
  return reply;
}

}  // namespace kiln
