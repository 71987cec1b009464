#include "server/api/open_inference/routes.h"

#include <chrono>
#include <optional>
#include <ranges>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/tensor/text.h"
#include "inference/open_inference.grpc.pb.h"
#include "server/api/open_inference/infer.h"
#include "server/grpc/blocking_call.h"
#include "server/grpc/quick_call.h"

namespace kiln {
namespace {

namespace oip = inference;

constexpr std::string_view kName = "kiln";

template <typename Request>
absl::StatusOr<ModelHandle> Find(const ServerState& state, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const auto version, ParseOptionalVersion(request.version()));
  return state.repository.Find(request.name(), version);
}

absl::Status Answer(ServerState& /*state*/, const oip::ServerLiveRequest& /*request*/,
                    oip::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status Answer(ServerState& state, const oip::ServerReadyRequest& /*request*/,
                    oip::ServerReadyResponse& response) {
  response.set_ready(state.ready);
  return absl::OkStatus();
}

absl::Status Answer(ServerState& /*state*/, const oip::ServerMetadataRequest& /*request*/,
                    oip::ServerMetadataResponse& response) {
  response.set_name(kName);
  response.set_version(KILN_VERSION);
  for (const char* extension : {"model_configuration", "model_repository", "statistics"}) {
    response.add_extensions(extension);
  }
  return absl::OkStatus();
}

// Not an error for an unknown model, since callers ask in a loop while they wait for one.
absl::Status Answer(ServerState& state, const oip::ModelReadyRequest& request,
                    oip::ModelReadyResponse& response) {
  const absl::StatusOr<ModelHandle> model = Find(state, request);
  response.set_ready(model.ok() && (*model)->graph != nullptr);
  return absl::OkStatus();
}

void Describe(std::string_view name, const TensorSpec& spec,
              oip::ModelMetadataResponse::TensorMetadata& tensor) {
  tensor.set_name(name);
  tensor.set_datatype(Name(spec.dtype));
  tensor.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

// For ModelInput and ModelOutput alike.
template <typename Tensor>
void Describe(std::string_view name, const TensorSpec& spec, Tensor& tensor) {
  oip::DataType type = oip::TYPE_INVALID;
  (void)oip::DataType_Parse(absl::StrCat("TYPE_", spec.dtype), &type);  // Each of ours is there.
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(spec.shape.begin(), spec.shape.end());
}

template <typename Inputs, typename Outputs>
void DescribeGraph(const Served& model, Inputs& inputs, Outputs& outputs) {
  if (model.graph == nullptr) return;
  for (const auto& [name, spec] : model.graph->inputs()) Describe(name, spec, *inputs.Add());
  for (const auto& [name, spec] : model.graph->outputs()) Describe(name, spec, *outputs.Add());
}

absl::Status Answer(ServerState& state, const oip::ModelMetadataRequest& request,
                    oip::ModelMetadataResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, Find(state, request));
  response.set_name(model->name);
  response.set_platform(kName);
  const Repository::Versions versions = state.repository.List(model->name);
  for (const auto& [version, entry] : std::views::reverse(versions)) {
    if (entry.model != nullptr) response.add_versions(absl::StrCat(version));
  }
  DescribeGraph(*model, *response.mutable_inputs(), *response.mutable_outputs());
  return absl::OkStatus();
}

absl::Status Answer(ServerState& state, const oip::ModelConfigRequest& request,
                    oip::ModelConfigResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, Find(state, request));
  oip::ModelConfig& config = *response.mutable_config();
  config.set_name(model->name);
  config.set_platform(kName);
  DescribeGraph(*model, *config.mutable_input(), *config.mutable_output());
  return absl::OkStatus();
}

void Report(const Served& model, oip::ModelStatistics& report) {
  const Statistics::Totals totals = model.statistics.totals();
  const auto set = [](oip::StatisticDuration* duration, const Statistics::Tally& tally) {
    duration->set_count(tally.count);
    duration->set_ns(tally.time.count());
  };
  report.set_name(model.name);
  report.set_version(absl::StrCat(model.version));
  report.set_last_inference(totals.latest.time_since_epoch() / std::chrono::milliseconds(1));
  report.set_inference_count(totals.succeeded.count);
  report.set_execution_count(totals.runs);
  oip::InferStatistics& times = *report.mutable_inference_stats();
  set(times.mutable_success(), totals.succeeded);
  set(times.mutable_fail(), totals.failed);
  set(times.mutable_queue(), totals.queued);
  set(times.mutable_compute_input(), {totals.computed.count});
  set(times.mutable_compute_infer(), totals.computed);
  set(times.mutable_compute_output(), {totals.computed.count});
}

absl::Status Answer(ServerState& state, const oip::ModelStatisticsRequest& request,
                    oip::ModelStatisticsResponse& response) {
  if (!request.name().empty()) {
    ABSL_RETURN_IF_ERROR(Find(state, request).status());
  }
  for (const auto& [name, versions] : state.repository.List()) {
    if (!request.name().empty() && request.name() != name) continue;
    for (const auto& [version, entry] : std::views::reverse(versions)) {
      const bool wanted = request.version().empty() || request.version() == absl::StrCat(version);
      if (wanted && entry.model != nullptr) Report(*entry.model, *response.add_model_stats());
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRepository(std::string_view name) {
  if (name.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Kiln's one repository has no name, so it is not ", Quoted(name)));
}

absl::Status Answer(ServerState& state, const oip::RepositoryIndexRequest& request,
                    oip::RepositoryIndexResponse& response) {
  ABSL_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  Repository::Table models = state.repository.List();
  if (state.loader != nullptr && !request.ready()) {
    const Repository::Versions waiting = {{0, {.error = absl::NotFoundError("not loaded")}}};
    for (const ModelName& name : state.loader->Names().value_or(std::vector<ModelName>())) {
      models.try_emplace(name.text(), waiting);
    }
  }
  for (const auto& [name, versions] : models) {
    for (const auto& [version, entry] : std::views::reverse(versions)) {
      const bool runs = entry.model != nullptr && entry.model->graph != nullptr;
      if (request.ready() && !runs) continue;
      oip::RepositoryIndexResponse::ModelIndex& index = *response.add_models();
      index.set_name(name);
      if (version > 0) index.set_version(absl::StrCat(version));
      index.set_state(runs ? "READY" : entry.loading ? "LOADING" : "UNAVAILABLE");
      index.set_reason(Printable(entry.error.message()));
      if (entry.state() == v1::ModelSummary::UNLOADED) index.set_reason("unloaded");
      if (entry.model != nullptr && !runs) index.set_reason("it has no graph");
    }
  }
  return absl::OkStatus();
}

absl::Status Answer(ServerState& state, const oip::RepositoryModelLoadRequest& request,
                    oip::RepositoryModelLoadResponse& /*response*/) {
  ABSL_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  if (!request.parameters().empty()) {
    return absl::UnimplementedError(
        "a load cannot override a model's configuration or files; use kiln.v1.Models/Upload");
  }
  ABSL_ASSIGN_OR_RETURN(Loader * loader, state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name, ModelName::Parse(request.model_name()));
  return loader->Load(name);
}

absl::Status Answer(ServerState& state, const oip::RepositoryModelUnloadRequest& request,
                    oip::RepositoryModelUnloadResponse& /*response*/) {
  ABSL_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  ABSL_ASSIGN_OR_RETURN(Loader * loader, state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name, ModelName::Parse(request.model_name()));
  return loader->Unload(name);
}

using Stubs = oip::GRPCInferenceService;
using OpenInferenceBase =
    Layered<Stubs::Service, Stubs::WithGenericMethod_ModelInfer,
            Stubs::WithGenericMethod_ModelStreamInfer, Stubs::WithRawCallbackMethod_ServerLive,
            Stubs::WithRawCallbackMethod_ServerReady, Stubs::WithRawCallbackMethod_ServerMetadata,
            Stubs::WithRawCallbackMethod_ModelReady, Stubs::WithRawCallbackMethod_ModelMetadata,
            Stubs::WithRawCallbackMethod_ModelConfig, Stubs::WithRawCallbackMethod_ModelStatistics,
            Stubs::WithRawCallbackMethod_RepositoryIndex>::Type;

class OpenInferenceService final : public OpenInferenceBase {
 public:
  explicit OpenInferenceService(ServerState& state) : state_(state) {}

  grpc::ServerUnaryReactor* ServerLive(grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* body,
                                       grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ServerLiveRequest, oip::ServerLiveResponse>(
        state_, context, "ServerLive", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* ServerReady(grpc::CallbackServerContext* context,
                                        const grpc::ByteBuffer* body,
                                        grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ServerReadyRequest, oip::ServerReadyResponse>(
        state_, context, "ServerReady", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* ServerMetadata(grpc::CallbackServerContext* context,
                                           const grpc::ByteBuffer* body,
                                           grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ServerMetadataRequest, oip::ServerMetadataResponse>(
        state_, context, "ServerMetadata", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* ModelReady(grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* body,
                                       grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ModelReadyRequest, oip::ModelReadyResponse>(
        state_, context, "ModelReady", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* ModelMetadata(grpc::CallbackServerContext* context,
                                          const grpc::ByteBuffer* body,
                                          grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ModelMetadataRequest, oip::ModelMetadataResponse>(
        state_, context, "ModelMetadata", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* ModelConfig(grpc::CallbackServerContext* context,
                                        const grpc::ByteBuffer* body,
                                        grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ModelConfigRequest, oip::ModelConfigResponse>(
        state_, context, "ModelConfig", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* ModelStatistics(grpc::CallbackServerContext* context,
                                            const grpc::ByteBuffer* body,
                                            grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::ModelStatisticsRequest, oip::ModelStatisticsResponse>(
        state_, context, "ModelStatistics", Answer, *body, reply);
  }

  grpc::ServerUnaryReactor* RepositoryIndex(grpc::CallbackServerContext* context,
                                            const grpc::ByteBuffer* body,
                                            grpc::ByteBuffer* reply) override {
    return ServeQuickly<oip::RepositoryIndexRequest, oip::RepositoryIndexResponse>(
        state_, context, "RepositoryIndex", Answer, *body, reply);
  }

  grpc::Status RepositoryModelLoad(grpc::ServerContext* context,
                                   const oip::RepositoryModelLoadRequest* request,
                                   oip::RepositoryModelLoadResponse* response) override {
    return ServeUnary(state_, context, "RepositoryModelLoad", Answer, request, response);
  }

  grpc::Status RepositoryModelUnload(grpc::ServerContext* context,
                                     const oip::RepositoryModelUnloadRequest* request,
                                     oip::RepositoryModelUnloadResponse* response) override {
    return ServeUnary(state_, context, "RepositoryModelUnload", Answer, request, response);
  }

 private:
  ServerState& state_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOpenInferenceService(ServerState& state) {
  return std::make_unique<OpenInferenceService>(state);
}

}  // namespace kiln
