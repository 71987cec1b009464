// inference.GRPCInferenceService: the Open Inference Protocol, with some of Triton's extensions.

#include "server/api/routes.h"

#include "server/api/messages.h"
#include "server/api/open_inference/infer.h"
#include "server/api/open_inference/metadata.h"

namespace kiln {
namespace {

using enum Route::Runs;

constexpr Route kOpenInferenceRoutes[] = {
    {"/inference.GRPCInferenceService/ModelInfer", Role::kCaller, kOnEngine, DecodeModelInfer,
     EncodeModelInfer},
    {"/inference.GRPCInferenceService/ModelStreamInfer", Role::kCaller, kOnEngine, DecodeModelInfer,
     EncodeModelStreamInfer, Route::Messages::kStream},
    AnsweredBy<ServerLive>("/inference.GRPCInferenceService/ServerLive", Role::kAnyone, kAtOnce),
    AnsweredBy<ServerReady>("/inference.GRPCInferenceService/ServerReady", Role::kAnyone, kAtOnce),
    AnsweredBy<ServerMetadata>("/inference.GRPCInferenceService/ServerMetadata", Role::kCaller,
                               kAtOnce),
    AnsweredBy<ModelReady>("/inference.GRPCInferenceService/ModelReady", Role::kCaller, kAtOnce),
    AnsweredBy<ModelMetadata>("/inference.GRPCInferenceService/ModelMetadata", Role::kCaller,
                              kAtOnce),
    AnsweredBy<ModelConfig>("/inference.GRPCInferenceService/ModelConfig", Role::kCaller, kAtOnce),
    AnsweredBy<ModelStatistics>("/inference.GRPCInferenceService/ModelStatistics", Role::kCaller,
                                kAtOnce),
    AnsweredBy<RepositoryIndex>("/inference.GRPCInferenceService/RepositoryIndex", Role::kCaller,
                                kOnThread),
    AnsweredBy<RepositoryModelLoad>("/inference.GRPCInferenceService/RepositoryModelLoad",
                                    Role::kAdmin, kOnThread),
    AnsweredBy<RepositoryModelUnload>("/inference.GRPCInferenceService/RepositoryModelUnload",
                                      Role::kAdmin, kOnThread),
};

}  // namespace

std::span<const Route> OpenInferenceRoutes() { return kOpenInferenceRoutes; }

}  // namespace kiln
