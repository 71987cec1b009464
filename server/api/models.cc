#include "server/api/models.h"

#include <optional>
#include <ranges>

#include "absl/status/status_macros.h"
#include "core/tensor/text.h"
#include "kiln/v1/models.grpc.pb.h"
#include "server/grpc/blocking_call.h"
#include "server/grpc/quick_call.h"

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

template <typename Request>
absl::StatusOr<ModelHandle> Find(const ServerState& state, const Request& request) {
  return state.repository.Find(
      request.model(), request.has_version() ? std::optional(request.version()) : std::nullopt);
}

absl::Status List(ServerState& state, const v1::ListRequest& /*request*/,
                  v1::ListResponse& response) {
  for (const auto& [name, versions] : state.repository.List()) Summarize(name, versions, response);
  return absl::OkStatus();
}

absl::Status Describe(ServerState& state, const v1::DescribeRequest& request,
                      v1::DescribeResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, Find(state, request));
  Summarize(model->name, model->version, {model}, *response.mutable_summary());
  if (model->graph != nullptr) {
    *response.mutable_inputs() = model->graph->manifest().input();
    for (const auto& [name, spec] : model->graph->outputs()) {
      DescribeTensor(name, spec, *response.add_outputs());
    }
    response.set_precision(static_cast<v1::DataType>(model->graph->precision()));
    if (request.plan()) model->graph->DescribeSteps(response);
  }
  for (const Warning& warning : model->warnings) response.add_warnings(warning.message);
  for (const auto& [version, entry] : state.repository.List(model->name)) {
    if (!entry.warning.empty()) response.add_warnings(entry.warning);
  }
  if (!model->record) return absl::OkStatus();
  for (const RecordTensor& tensor : model->record->tensors()) {
    DescribeTensor(tensor.path, tensor.tensor.spec(), *response.add_weights());
  }
  return absl::OkStatus();
}

absl::Status Load(ServerState& state, const v1::LoadRequest& request, v1::LoadResponse& response) {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name, ModelName::Parse(request.model()));
  ABSL_RETURN_IF_ERROR(
      loader->Load(name, request.has_pin() ? std::optional(request.pin()) : std::nullopt));
  Summarize(name.text(), state.repository.List(name.text()), response);
  return absl::OkStatus();
}

absl::Status Unload(ServerState& state, const v1::UnloadRequest& request,
                    v1::UnloadResponse& /*response*/) {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, state.FindLoader());
  ABSL_ASSIGN_OR_RETURN(const ModelName name, ModelName::Parse(request.model()));
  return loader->Unload(name);
}

absl::Status Upload(ServerState& state, const grpc::ServerContext& context, BlockingCall& call,
                    grpc::ServerReader<v1::UploadRequest>& reader, v1::UploadResponse& response) {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, state.FindLoader());
  v1::UploadRequest first;
  if (!call.Read(reader, first) || !first.has_header()) {
    return absl::InvalidArgumentError("an upload must begin with its header");
  }
  v1::UploadRequest later;
  std::string_view data = first.data();
  const auto next = [&]() -> absl::StatusOr<std::string_view> {
    while (data.empty() && call.Read(reader, later)) {
      if (later.has_header()) return absl::InvalidArgumentError("an upload has only one header");
      data = later.data();
    }
    if (context.IsCancelled()) return absl::CancelledError("the caller left or stalled");
    return std::exchange(data, {});
  };
  ABSL_ASSIGN_OR_RETURN(response, loader->Upload(first.header(), next));
  return absl::OkStatus();
}

absl::Status SendExport(const ServerState& state, BlockingCall& call,
                        const v1::ExportRequest& request,
                        grpc::ServerWriter<v1::ExportResponse>& writer) {
  ABSL_ASSIGN_OR_RETURN(ModelHandle model, Find(state, request));
  ABSL_ASSIGN_OR_RETURN(const Export files, Export::Of(*model, request.subfolders()));
  model = nullptr;
  v1::ExportResponse message;
  *message.mutable_header() = files.header();
  ABSL_RETURN_IF_ERROR(call.Write(writer, message));
  message.clear_header();
  return files.Send([&](std::string_view piece) {
    message.set_data(piece);
    return call.Write(writer, message);
  });
}

class ModelsService final
    : public Layered<v1::Models::Service, v1::Models::WithRawCallbackMethod_List,
                     v1::Models::WithRawCallbackMethod_Describe>::Type {
 public:
  explicit ModelsService(ServerState& state) : state_(state) {}

  grpc::ServerUnaryReactor* List(grpc::CallbackServerContext* context, const grpc::ByteBuffer* body,
                                 grpc::ByteBuffer* reply) override {
    return ServeQuickly(state_, context, "List", kiln::List, *body, reply);
  }

  grpc::ServerUnaryReactor* Describe(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* body,
                                     grpc::ByteBuffer* reply) override {
    return ServeQuickly(state_, context, "Describe", kiln::Describe, *body, reply);
  }

  grpc::Status Load(grpc::ServerContext* context, const v1::LoadRequest* request,
                    v1::LoadResponse* response) override {
    return ServeUnary(state_, context, "Load", kiln::Load, request, response);
  }

  grpc::Status Unload(grpc::ServerContext* context, const v1::UnloadRequest* request,
                      v1::UnloadResponse* response) override {
    return ServeUnary(state_, context, "Unload", kiln::Unload, request, response);
  }

  grpc::Status Upload(grpc::ServerContext* context, grpc::ServerReader<v1::UploadRequest>* reader,
                      v1::UploadResponse* response) override {
    BlockingCall call(state_, *context, "Upload");
    return call.Answer(kiln::Upload(state_, *context, call, *reader, *response), nullptr, response);
  }

  grpc::Status Export(grpc::ServerContext* context, const v1::ExportRequest* request,
                      grpc::ServerWriter<v1::ExportResponse>* writer) override {
    BlockingCall call(state_, *context, "Export");
    return call.Answer(SendExport(state_, call, *request, *writer), request, nullptr);
  }

 private:
  ServerState& state_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeModelsService(ServerState& state) {
  return std::make_unique<ModelsService>(state);
}

}  // namespace kiln
