#include "server/grpc/auth.h"

#include <string_view>
#include <utility>

#include "core/errors/quote.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

class MethodChecker final : public grpc::AuthMetadataProcessor {
 public:
  MethodChecker(ServerState& state, const Router& router, std::string hint)
      : state_(state), router_(router), hint_(std::move(hint)) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& headers, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    const std::string_view path = Header(headers, ":path");
    const Route* route = router_.Find(path);
    // A call that has passed here may still be queued in gRPC when the server stops, and would then
    // end as CANCELLED, which callers do not retry.
    const absl::Status status =
        route != nullptr ? state_.policy.CheckPhase(route->role)
                         : absl::UnimplementedError("there is no method " + Quoted(path) + hint_);
    if (!status.ok()) {
      state_.recorder.Record({route == nullptr ? "unknown" : route->name()}, status,
                             {.traceparent = std::string(Header(headers, "traceparent")),
                              .request_id = std::string(Header(headers, "x-request-id"))});
    }
    return ToGrpc(status);
  }

 private:
  ServerState& state_;
  const Router& router_;
  const std::string hint_;
};

}  // namespace

std::shared_ptr<grpc::AuthMetadataProcessor> CheckMethods(ServerState& state, const Router& router,
                                                          std::string hint) {
  return std::make_shared<MethodChecker>(state, router, std::move(hint));
}

}  // namespace kiln
