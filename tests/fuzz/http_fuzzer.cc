// Fuzzes an HTTP request's way from its bytes to its reply: the head, the target, a compressed
// body, JSON, and binary tensors. The server has tiny models of text, images and tensors.
// Every reply must be JSON, but for binary tensors after it. Run it from the checkout's root.

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/synchronization/notification.h"
#include "core/repository/model_id.h"
#include "server/api/routes.h"
#include "server/call/call.h"
#include "server/http/inflate.h"
#include "server/http/reply.h"
#include "server/http/request_parser.h"
#include "server/http/router.h"
#include "server/http/web_pages.h"

namespace kiln {
namespace {

constexpr size_t kMostBodyBytes = 1 << 20;

ServerState* StartServer() {
  Settings settings(Machine{.cpus = 1, .memory = 512 << 20});
  settings.log_requests = LogRequests::kNone;
  settings.limits.request_bytes = kMostBodyBytes;
  settings.limits.request_texts = 16;
  settings.limits.image_pixels = 1 << 16;
  auto* state = new ServerState(std::move(settings));
  const std::string ids[] = {"layer_norm=deploy/models/layer_norm/1",
                             "splade=tests/data/architectures/bert_splade",
                             "clip=tests/data/image_models/models/clip",
                             "vit=tests/data/image_models/models/vit_classifier"};
  Loader::Options options{.ids = ParseModelIds(ids).value()};
  state->loader = Loader::Open("tests/data/models/text", state->repository, state->caches,
                               state->settings.limits, std::move(options))
                      .value();
  state->loader->LoadAll();
  CHECK_OK(state->repository.Find("embedder", std::nullopt));
  state->policy.Set(Policy::Phase::kOpen);
  return state;
}

// In two parts, so that the parser has to resume somewhere.
bool ParseWhole(std::string_view bytes, RequestParser& parser) {
  size_t taken = 0;
  for (const size_t end : {bytes.size() / 2, bytes.size(), bytes.size()}) {
    const absl::StatusOr<size_t> more = parser.Feed(bytes.substr(taken, end - taken));
    if (!more.ok()) return false;
    taken += *more;
  }
  return parser.has_head();
}

HttpReply Answer(ServerState& state, const HttpRoute& route, HttpExchange& exchange,
                 absl::StatusOr<absl::Cord> body) {
  if (IsCompressed(exchange.headers).value_or(false)) {
    body = Inflate(*body, [](size_t bytes) {
      return bytes <= kMostBodyBytes ? absl::OkStatus() : absl::ResourceExhaustedError("large");
    });
  }
  if (!body.ok()) return ErrorReply(body.status(), route.error_shape);
  Call call(route.route, state);
  call.http = &exchange;
  if (call.Open({.cancel = [] {}, .body_bytes = body->size()}) && call.Decode(*body)) {
    absl::Notification answered;
    call.Run([&] { answered.Notify(); });
    answered.WaitForNotification();
  }
  CHECK(!absl::IsInternal(call.status())) << call.status();
  if (!call.status().ok()) return ErrorReply(call.status(), route.error_shape);
  return {exchange.code, exchange.content_type, exchange.reply_headers, call.reply};
}

void Fuzz(std::string_view bytes) {
  static ServerState* const state = StartServer();
  static const HttpRouter* const router = new HttpRouter(AllHttpRoutes());
  // The body is whatever follows the head, unless it is chunked, so that a mutation need not also
  // mend Content-Length.
  RequestParser parser;
  if (!ParseWhole(bytes, parser)) return;
  if (parser.head.body_bytes) parser.body = bytes.substr(bytes.find("\r\n\r\n") + 4);

  HttpExchange exchange{.headers = parser.head.headers};
  const auto [status, route] = router->Find(parser.head.method, parser.head.target, exchange);
  CheckNotFromWebPage(exchange.headers, state->settings, /*loopback=*/true).IgnoreError();
  const HttpReply reply = status.ok() ? Answer(*state, *route, exchange, parser.body)
                                      : ErrorReply(status, route->error_shape);
  const std::string head = reply.FormatHead(/*keep_alive=*/true);
  CHECK_EQ(head.find("\r\n\r\n"), head.size() - 4);
  std::string json(reply.body);
  if (const std::string* length = FindHeader(reply.headers, "inference-header-content-length")) {
    json.resize(std::stoul(*length));
  }
  CHECK(json.empty() || nlohmann::json::accept(json)) << json;
}

}  // namespace
}  // namespace kiln

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
