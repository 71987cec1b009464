#include "server/access/policy.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/runtime/refusal.h"
#include "core/tensor/text.h"
#include "server/api/messages.h"

namespace kiln {
namespace {

enum class Role : uint8_t { kAnyone, kCaller, kAdmin };

struct Rule {
  std::string_view path;
  Role role;
};

// A method that is not here cannot be called, so a new one is never open by oversight.
constexpr std::array kRules = std::to_array<Rule>({
    {"/kiln.v1.Inference/Execute", Role::kCaller},
    {"/kiln.v1.Inference/Infer", Role::kCaller},
    {"/kiln.v1.Inference/Stream", Role::kCaller},
    {"/kiln.v1.Models/List", Role::kCaller},
    {"/kiln.v1.Models/Describe", Role::kCaller},
    {"/kiln.v1.Models/Load", Role::kAdmin},
    {"/kiln.v1.Models/Unload", Role::kAdmin},
    {"/kiln.v1.Models/Upload", Role::kAdmin},
    {"/kiln.v1.Models/Export", Role::kAdmin},
    {"/kiln.v1.Training/Start", Role::kAdmin},
    {"/kiln.v1.Training/Step", Role::kAdmin},
    {"/kiln.v1.Training/Publish", Role::kAdmin},
    {"/kiln.v1.Training/Get", Role::kAdmin},
    {"/kiln.v1.Training/Stop", Role::kAdmin},
    {"/inference.GRPCInferenceService/ModelInfer", Role::kCaller},
    {"/inference.GRPCInferenceService/ModelStreamInfer", Role::kCaller},
    {"/inference.GRPCInferenceService/ServerLive", Role::kAnyone},
    {"/inference.GRPCInferenceService/ServerReady", Role::kAnyone},
    {"/inference.GRPCInferenceService/ServerMetadata", Role::kCaller},
    {"/inference.GRPCInferenceService/ModelReady", Role::kCaller},
    {"/inference.GRPCInferenceService/ModelMetadata", Role::kCaller},
    {"/inference.GRPCInferenceService/ModelConfig", Role::kCaller},
    {"/inference.GRPCInferenceService/ModelStatistics", Role::kCaller},
    {"/inference.GRPCInferenceService/RepositoryIndex", Role::kCaller},
    {"/inference.GRPCInferenceService/RepositoryModelLoad", Role::kAdmin},
    {"/inference.GRPCInferenceService/RepositoryModelUnload", Role::kAdmin},
    {"/grpc.health.v1.Health/Check", Role::kAnyone},
    {"/grpc.health.v1.Health/Watch", Role::kAnyone},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Role::kCaller},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Role::kCaller},
});

const Rule* FindRule(std::string_view path) {
  const auto* rule = std::ranges::find(kRules, path, &Rule::path);
  return rule == kRules.end() ? nullptr : rule;
}

std::string_view Header(const Gate::InputMetadata& headers, const char* name) {
  const auto found = headers.find(name);
  if (found == headers.end()) return "";
  return {found->second.data(), found->second.size()};
}

}  // namespace

Gate::Gate(const Settings& settings, CallRecorder& recorder)
    : recorder_(recorder),
      caller_tokens_(settings.token_file),
      admin_tokens_(settings.admin_token_file) {}

absl::Status Gate::Refresh() {
  absl::Status status = About("--token-file", caller_tokens_.Refresh());
  status.Update(About("--admin-token-file", admin_tokens_.Refresh()));
  return status;
}

absl::Status Gate::Check(std::string_view path, std::string_view authorization) const {
  const State state = state_;
  if (state == State::kStarting) return absl::UnavailableError("the server is starting");
  const Rule* rule = FindRule(path);
  if (rule == nullptr) return absl::UnimplementedError("there is no method " + Quoted(path));
  if (rule->role == Role::kAnyone) return absl::OkStatus();
  if (state == State::kClosing) {
    return Refusal("stopping", absl::UnavailableError("the server is stopping"));
  }
  if (rule->role == Role::kCaller && !caller_tokens_.enabled()) return absl::OkStatus();

  const auto denied = [](std::string_view why) {
    return Refusal("permission_denied", absl::PermissionDeniedError(why));
  };
  const auto unknown = [](std::string_view why) {
    return Refusal("unauthenticated", absl::UnauthenticatedError(why));
  };
  if (rule->role == Role::kAdmin && !admin_tokens_.enabled()) {
    return denied("admin calls are off, since the server has no --admin-token-file");
  }
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return unknown("this call needs a token, in the header \"authorization: Bearer TOKEN\"");
  }
  const std::string_view token = absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
  if (rule->role == Role::kCaller && caller_tokens_.Contain(token)) return absl::OkStatus();
  if (admin_tokens_.Contain(token)) return absl::OkStatus();
  return caller_tokens_.Contain(token) ? denied("this call needs the admin token")
                                       : unknown("the token is not one of the server's");
}

grpc::Status Gate::Process(const InputMetadata& headers, grpc::AuthContext* /*context*/,
                           OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) {
  const std::string_view path = Header(headers, ":path");
  const absl::Status status = Check(path, Header(headers, "authorization"));
  if (status.ok()) return grpc::Status::OK;
  const Rule* rule = FindRule(path);
  recorder_.Record({rule == nullptr ? "unknown" : rule->path.substr(rule->path.rfind('/') + 1)},
                   status);
  return ToGrpc(status);
}

grpc::Status HealthGate::Process(const InputMetadata& headers, grpc::AuthContext* /*context*/,
                                 OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) {
  const std::string_view path = Header(headers, ":path");
  if (path.starts_with("/grpc.health.v1.Health/")) return ToGrpc(gate_.Check(path, ""));
  return {grpc::UNIMPLEMENTED, "this is --health-address, which serves only grpc.health.v1.Health"};
}

}  // namespace kiln
