// kiln.v1.Models.

#include <optional>
#include <ranges>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/errors/quote.h"
#include "kiln/v1/models.pb.h"
#include "server/api/messages.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

void Summarize(std::string_view name, int64_t version, const Repository::Entry& entry,
               v1::ModelSummary& summary) {
  summary.set_name(name);
  summary.set_version(version);
  summary.set_state(entry.state());
  summary.set_error(Printable(entry.error.message()));
  summary.set_warning(entry.warning);
  if (entry.model == nullptr) return;
  summary.set_has_graph(entry.model->graph != nullptr);
  summary.set_exposes_modules(entry.model->record.has_value());
  summary.set_bytes(entry.model->bytes());
  summary.set_hub_id(entry.model->hub_id);
  summary.set_hub_commit(entry.model->hub_commit);
  if (const v1::TextModel* text = entry.model->text_model()) summary.set_task(text->task());
  if (entry.model->image) summary.set_image_task(entry.model->image->task());
}

template <typename Response>
void Summarize(std::string_view name, const Repository::Versions& versions, Response& response) {
  for (const auto& [version, entry] : std::views::reverse(versions)) {
    Summarize(name, version, entry, *response.add_models());
  }
}

void DescribeTensor(std::string_view name, const TensorSpec& spec, v1::TensorInfo& info) {
  info.set_name(Printable(name));
  info.set_dtype(static_cast<v1::DataType>(spec.dtype));
  info.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

// For a DescribeResponse, which holds the first signature itself, and for its Signature alike.
template <typename Described>
void DescribeSignature(const CompiledGraph& graph, bool plan, Described& described) {
  *described.mutable_inputs() = graph.declared().input();
  for (const auto& [name, spec] : graph.outputs()) {
    DescribeTensor(name, spec, *described.add_outputs());
  }
  if (!plan) return;
  v1::DescribeResponse timed;
  graph.DescribeSteps(timed);
  described.mutable_steps()->Swap(timed.mutable_steps());
  described.set_timed_runs(timed.timed_runs());
}

template <typename Request>
absl::StatusOr<ModelHandle> Find(const ServerState& state, const Request& request) {
  return state.repository.Find(
      request.model(), request.has_version() ? std::optional(request.version()) : std::nullopt);
}

absl::Status List(const ActionContext& context, const v1::ListRequest& /*request*/,
                  v1::ListResponse& response) {
  for (const auto& [name, versions] : context.state.repository.List())
    Summarize(name, versions, response);
  return absl::OkStatus();
}

absl::Status Describe(const ActionContext& context, const v1::DescribeRequest& request,
                      v1::DescribeResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, Find(context.state, request));
  Summarize(model->name, model->version, {model}, *response.mutable_summary());
  if (model->graph != nullptr) {
    response.set_precision(static_cast<v1::DataType>(model->graph->precision()));
    DescribeSignature(*model->graph, request.plan(), response);
  }
  for (const auto& graph : model->signatures.all() | std::views::drop(1)) {
    DescribeSignature(*graph, request.plan(), *response.add_other_signatures());
  }
  if (model->image) *response.mutable_image() = *model->image;
  if (const v1::TextModel* text = model->text_model()) *response.mutable_text() = *text;
  for (const Warning& warning : model->warnings) response.add_warnings(warning.message);
  for (const auto& [version, entry] : context.state.repository.List(model->name)) {
    if (!entry.warning.empty()) response.add_warnings(entry.warning);
  }
  if (!model->record) return absl::OkStatus();
  for (const RecordTensor& tensor : model->record->tensors()) {
    DescribeTensor(tensor.path, tensor.tensor.spec(), *response.add_weights());
  }
  return absl::OkStatus();
}

absl::Status Load(const ActionContext& context, const v1::LoadRequest& request,
                  v1::LoadResponse& response) {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, context.state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name, context.state.repository.Resolve(request.model()));
  ABSL_RETURN_IF_ERROR(loader->Load(
      name, request.has_pin() ? std::optional(request.pin()) : std::nullopt, context.wanted));
  Summarize(name.text(), context.state.repository.List(name.text()), response);
  return absl::OkStatus();
}

absl::Status Unload(const ActionContext& context, const v1::UnloadRequest& request,
                    v1::UnloadResponse& /*response*/) {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, context.state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name, context.state.repository.Resolve(request.model()));
  return loader->Unload(name);
}

absl::StatusOr<absl::Cord> Upload(const v1::UploadRequest& first, const ActionContext& context) {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, context.state.FindLoader());
  if (!first.has_header())
    return absl::InvalidArgumentError("an upload must begin with its header");
  v1::UploadRequest later;
  std::string_view data = first.data();
  const auto next = [&]() -> absl::StatusOr<std::string_view> {
    for (absl::Cord body; data.empty(); data = later.data()) {
      ABSL_ASSIGN_OR_RETURN(const bool more, context.stream->Read(body));
      if (!more) break;
      ABSL_RETURN_IF_ERROR(Parse(body, later));
      if (later.has_header()) return absl::InvalidArgumentError("an upload has only one header");
    }
    return std::exchange(data, {});
  };
  ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse response,
                        loader->Upload(first.header(), next, context.wanted));
  return response.SerializeAsCord();
}

absl::StatusOr<absl::Cord> SendExport(const v1::ExportRequest& request,
                                      const ActionContext& context) {
  ABSL_ASSIGN_OR_RETURN(ModelHandle model, Find(context.state, request));
  ABSL_ASSIGN_OR_RETURN(const Export files, Export::Of(*model, request.subfolders()));
  model = nullptr;
  v1::ExportResponse message;
  *message.mutable_header() = files.header();
  ABSL_RETURN_IF_ERROR(context.stream->Write(message.SerializeAsCord()));
  message.clear_header();
  ABSL_RETURN_IF_ERROR(files.Send([&](std::string_view piece) {
    message.set_data(piece);
    return context.stream->Write(absl::Cord(message.SerializeAsString()));
  }));
  return absl::Cord();
}

template <typename Message, auto Transfer>
absl::Status DecodeTransfer(const absl::Cord& body, const Limits& /*limits*/,
                            Route::Decoded decoded) {
  // An upload's header names each of its files.
  constexpr int kMaxHeaderBytes = 4 << 20;
  Message first;
  ABSL_RETURN_IF_ERROR(Parse(body, first, kMaxHeaderBytes));
  decoded.action = [first = std::move(first)](const ActionContext& context) {
    return Transfer(first, context);
  };
  return absl::OkStatus();
}

constexpr Route kModelsRoutes[] = {
    AnsweredBy<List>("/kiln.v1.Models/List", Role::kCaller, Route::Runs::kAtOnce),
    AnsweredBy<Describe>("/kiln.v1.Models/Describe", Role::kCaller, Route::Runs::kAtOnce),
    AnsweredBy<Load>("/kiln.v1.Models/Load", Role::kAdmin, Route::Runs::kOnThread),
    AnsweredBy<Unload>("/kiln.v1.Models/Unload", Role::kAdmin, Route::Runs::kOnThread),
    {.path = "/kiln.v1.Models/Upload",
     .role = Role::kAdmin,
     .runs = Route::Runs::kOnThread,
     .decode = DecodeTransfer<v1::UploadRequest, Upload>,
     .messages = Route::Messages::kUpload},
    {.path = "/kiln.v1.Models/Export",
     .role = Role::kAdmin,
     .runs = Route::Runs::kOnThread,
     .decode = DecodeTransfer<v1::ExportRequest, SendExport>,
     .messages = Route::Messages::kDownload},
};

}  // namespace

std::span<const Route> ModelsRoutes() { return kModelsRoutes; }

}  // namespace kiln
