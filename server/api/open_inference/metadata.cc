#include "server/api/open_inference/metadata.h"

#include <chrono>
#include <optional>
#include <ranges>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "server/api/open_inference/infer.h"
#include "server/call/state.h"

namespace kiln {
namespace {

namespace oip = inference;

constexpr std::string_view kName = "kiln";

template <typename Request>
absl::StatusOr<ModelHandle> Find(const ServerState& state, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const auto version, ParseOptionalVersion(request.version()));
  return state.repository.Find(request.name(), version);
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
  (void)oip::DataType_Parse(absl::StrCat("TYPE_", spec.dtype), &type);  // Every DType has one.
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(spec.shape.begin(), spec.shape.end());
}

template <typename Inputs, typename Outputs>
void DescribeGraph(const ModelVersion& model, Inputs& inputs, Outputs& outputs) {
  if (model.graph == nullptr) return;
  for (const auto& [name, spec] : model.graph->inputs()) Describe(name, spec, *inputs.Add());
  for (const auto& [name, spec] : model.graph->outputs()) Describe(name, spec, *outputs.Add());
}

void Report(const ModelVersion& model, oip::ModelStatistics& report) {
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

absl::Status CheckRepository(std::string_view name) {
  if (name.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Kiln's one repository has no name, so it is not ", Quoted(name)));
}

}  // namespace

absl::Status ServerLive(const ActionContext& /*context*/, const oip::ServerLiveRequest& /*request*/,
                        oip::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status ServerReady(const ActionContext& context, const oip::ServerReadyRequest& /*request*/,
                         oip::ServerReadyResponse& response) {
  response.set_ready(context.state.readiness.ready());
  return absl::OkStatus();
}

absl::Status ServerMetadata(const ActionContext& /*context*/,
                            const oip::ServerMetadataRequest& /*request*/,
                            oip::ServerMetadataResponse& response) {
  response.set_name(kName);
  response.set_version(KILN_VERSION);
  for (const char* extension : {"model_configuration", "model_repository", "statistics"}) {
    response.add_extensions(extension);
  }
  return absl::OkStatus();
}

// Not an error for an unknown model, since callers ask in a loop while they wait for one.
absl::Status ModelReady(const ActionContext& context, const oip::ModelReadyRequest& request,
                        oip::ModelReadyResponse& response) {
  const absl::StatusOr<ModelHandle> model = Find(context.state, request);
  response.set_ready(model.ok() && (*model)->graph != nullptr);
  return absl::OkStatus();
}

absl::Status ModelMetadata(const ActionContext& context, const oip::ModelMetadataRequest& request,
                           oip::ModelMetadataResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, Find(context.state, request));
  response.set_name(model->name);
  response.set_platform(kName);
  const Repository::Versions versions = context.state.repository.List(model->name);
  for (const auto& [version, entry] : std::views::reverse(versions)) {
    if (entry.model != nullptr) response.add_versions(absl::StrCat(version));
  }
  DescribeGraph(*model, *response.mutable_inputs(), *response.mutable_outputs());
  return absl::OkStatus();
}

absl::Status ModelConfig(const ActionContext& context, const oip::ModelConfigRequest& request,
                         oip::ModelConfigResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, Find(context.state, request));
  oip::ModelConfig& config = *response.mutable_config();
  config.set_name(model->name);
  config.set_platform(kName);
  DescribeGraph(*model, *config.mutable_input(), *config.mutable_output());
  return absl::OkStatus();
}

absl::Status ModelStatistics(const ActionContext& context,
                             const oip::ModelStatisticsRequest& request,
                             oip::ModelStatisticsResponse& response) {
  // The request may have named it by its id.
  ModelHandle only;
  if (!request.name().empty()) {
    ABSL_ASSIGN_OR_RETURN(only, Find(context.state, request));
  }
  for (const auto& [name, versions] : context.state.repository.List()) {
    if (only != nullptr && only->name != name) continue;
    for (const auto& [version, entry] : std::views::reverse(versions)) {
      const bool wanted = request.version().empty() || request.version() == absl::StrCat(version);
      if (wanted && entry.model != nullptr) Report(*entry.model, *response.add_model_stats());
    }
  }
  return absl::OkStatus();
}

absl::Status RepositoryIndex(const ActionContext& context,
                             const oip::RepositoryIndexRequest& request,
                             oip::RepositoryIndexResponse& response) {
  ABSL_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  Repository::Table models = context.state.repository.List();
  if (context.state.loader != nullptr && !request.ready()) {
    const Repository::Versions waiting = {{0, {.error = absl::NotFoundError("not loaded")}}};
    for (const ModelName& name : context.state.loader->Names().value_or(std::vector<ModelName>())) {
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

absl::Status RepositoryModelLoad(const ActionContext& context,
                                 const oip::RepositoryModelLoadRequest& request,
                                 oip::RepositoryModelLoadResponse& /*response*/) {
  ABSL_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  if (!request.parameters().empty()) {
    return absl::UnimplementedError(
        "a load cannot override a model's configuration or files; use kiln.v1.Models/Upload");
  }
  ABSL_ASSIGN_OR_RETURN(Loader * loader, context.state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name,
                        context.state.repository.Resolve(request.model_name()));
  return loader->Load(name, std::nullopt, context.wanted);
}

absl::Status RepositoryModelUnload(const ActionContext& context,
                                   const oip::RepositoryModelUnloadRequest& request,
                                   oip::RepositoryModelUnloadResponse& /*response*/) {
  ABSL_RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  ABSL_ASSIGN_OR_RETURN(Loader * loader, context.state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name,
                        context.state.repository.Resolve(request.model_name()));
  return loader->Unload(name);
}

}  // namespace kiln
