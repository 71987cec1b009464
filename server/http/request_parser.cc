#include "server/http/request_parser.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln {

class RequestParser::Beast final : public boost::beast::http::basic_parser<true> {
 public:
  using Error = boost::beast::http::error;
  using ErrorCode = boost::beast::error_code;

  static constexpr size_t kMaxHeaders = 128;

  explicit Beast(RequestParser& parser) : head_(parser.head), body_(parser.body) {
    header_limit(kMaxHeadBytes);
    // The limit depends on the route.
    body_limit(boost::none);
  }

  // Completes the head, once it has all been parsed.
  absl::Status EndHead() {
    // Beast takes a body in any other coding to be empty, and would then parse it as a request.
    const std::string* coding = FindHeader(head_.headers, "transfer-encoding");
    if (coding != nullptr && !(absl::EqualsIgnoreCase(*coding, "chunked") && is_http11_)) {
      return Invalid(R"(Transfer-Encoding must be "chunked", in HTTP/1.1, but is )",
                     Quoted(*coding));
    }
    if (!chunked()) head_.body_bytes = content_length().value_or(0);
    head_.keep_alive = keep_alive();
    const std::string* expect = FindHeader(head_.headers, "expect");
    head_.expects_continue =
        is_http11_ && expect != nullptr && absl::EqualsIgnoreCase(*expect, "100-continue");
    return absl::OkStatus();
  }

 private:
  using Field = boost::beast::http::field;
  using Text = boost::beast::string_view;

  void on_request_impl(boost::beast::http::verb /*verb*/, Text method, Text target, int version,
                       ErrorCode& /*error*/) override {
    head_.method = method;
    head_.target = target;
    head_.headers.reserve(16);
    is_http11_ = version >= 11;
  }

  void on_field_impl(Field /*field*/, Text name, Text value, ErrorCode& error) override {
    std::string lower = absl::AsciiStrToLower(std::string_view(name));
    const auto earlier = std::ranges::find(head_.headers, lower, &HttpHeaders::value_type::first);
    if (earlier != head_.headers.end()) {
      absl::StrAppend(&earlier->second, ", ", std::string_view(value));
    } else if (head_.headers.size() < kMaxHeaders) {
      head_.headers.emplace_back(std::move(lower), value);
    } else {
      error = Error::header_limit;
    }
  }

  size_t on_body_impl(Text piece, ErrorCode& /*error*/) override {
    // A Cord would cut a view into blocks of 4 KiB, but keeps a string whole.
    if (piece.size() > 4096) {
      body_.Append(std::string(piece));
    } else {
      body_.Append(std::string_view(piece));
    }
    return piece.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text piece, ErrorCode& error) override {
    return on_body_impl(piece, error);
  }

  void on_response_impl(int /*code*/, Text /*reason*/, int /*version*/,
                        ErrorCode& /*error*/) override {}
  void on_trailer_field_impl(Field /*field*/, Text /*name*/, Text /*value*/,
                             ErrorCode& /*error*/) override {}
  void on_header_impl(ErrorCode& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*bytes*/,
                         ErrorCode& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*bytes*/, Text /*extensions*/,
                            ErrorCode& /*error*/) override {}
  void on_finish_impl(ErrorCode& /*error*/) override {}

  RequestHead& head_;
  absl::Cord& body_;
  bool is_http11_ = false;
};

RequestParser::RequestParser() : beast_(std::make_unique<Beast>(*this)) {}
RequestParser::~RequestParser() = default;

bool RequestParser::has_head() const { return beast_->is_header_done(); }
bool RequestParser::done() const { return beast_->is_done(); }

absl::StatusOr<size_t> RequestParser::Feed(std::string_view bytes) {
  const bool had_head = has_head();
  size_t taken = 0;
  Beast::ErrorCode error;
  while (!error && taken < bytes.size() && !done() && has_head() == had_head) {
    taken += beast_->put(boost::asio::buffer(bytes.substr(taken)), error);
  }
  // Beast does not bound the line that begins a chunk.
  const bool waits = error == Beast::Error::need_more;
  if (error == Beast::Error::header_limit || (waits && bytes.size() - taken >= kMaxHeadBytes)) {
    return WithHttpCode(431, Invalid("a request may have at most ", Beast::kMaxHeaders,
                                     " headers, of ", kMaxHeadBytes, " bytes in all"));
  }
  if (error && !waits) return Invalid("the request is not valid HTTP/1.1: ", error.message());
  if (had_head || !has_head()) return taken;
  absl::Status status = beast_->EndHead();
  if (!status.ok()) return status;
  return taken;
}

}  // namespace kiln
