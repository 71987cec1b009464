#include "server/grpc/auth.h"

#include <functional>
#include <string_view>
#include <utility>

#include "core/errors/quote.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

constexpr std::pair<std::string_view, Role> kBuiltInMethods[] = {
    {"/grpc.health.v1.Health/Check", Role::kAnyone},
    {"/grpc.health.v1.Health/Watch", Role::kAnyone},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Role::kCaller},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Role::kCaller},
};

class CheckingProcessor final : public grpc::AuthMetadataProcessor {
 public:
  using Check = std::function<absl::Status(std::string_view path, std::string_view authorization)>;

  explicit CheckingProcessor(Check check) : check_(std::move(check)) {}

  bool IsBlocking() const override { return false; }
  grpc::Status Process(const InputMetadata& headers, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    return ToGrpc(check_(Header(headers, ":path"), Header(headers, "authorization")));
  }

 private:
  const Check check_;
};

absl::Status CheckBuiltIn(ServerState& state, std::string_view path,
                          std::string_view authorization) {
  std::string_view name = "unknown";
  absl::Status status = absl::UnimplementedError("there is no method " + Quoted(path));
  for (const auto& [known, role] : kBuiltInMethods) {
    if (path != known) continue;
    name = known.substr(known.rfind('/') + 1);
    status = state.policy.Check(role, authorization);
  }
  if (!status.ok()) state.recorder.Record({name}, status);
  return status;
}

}  // namespace

std::shared_ptr<grpc::AuthMetadataProcessor> AuthForCalls(ServerState& state,
                                                          const Router& router) {
  return std::make_shared<CheckingProcessor>(
      [&](std::string_view path, std::string_view authorization) {
        const Route* route = router.Find(path);
        if (route == nullptr) return CheckBuiltIn(state, path, authorization);
        // A call that has passed here may still be queued in gRPC when the server stops, and would
        // then end as CANCELLED, which callers do not retry.
        absl::Status status = state.policy.CheckPhase(route->role);
        if (!status.ok()) state.recorder.Record({route->name()}, status);
        return status;
      });
}

std::shared_ptr<grpc::AuthMetadataProcessor> AuthForHealth(const Policy& policy) {
  return std::make_shared<CheckingProcessor>(
      [&](std::string_view path, std::string_view /*token*/) {
        if (path.starts_with("/grpc.health.v1.Health/")) return policy.Check(Role::kAnyone, "");
        return absl::UnimplementedError(
            "this is --health-address, which serves only grpc.health.v1.Health");
      });
}

}  // namespace kiln
