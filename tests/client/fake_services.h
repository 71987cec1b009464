// Scripted services for the client to call.

#pragma once

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "kiln/v1/inference.grpc.pb.h"
#include "kiln/v1/models.grpc.pb.h"

namespace kiln::test {

// Refuses calls as a full server does.
struct Overload {
  bool Refuses() { return refusals-- > 0; }

  grpc::Status Refusal(grpc::ServerContext& context) const {
    if (!pushback.empty()) context.AddTrailingMetadata("grpc-retry-pushback-ms", pushback);
    return {grpc::StatusCode::RESOURCE_EXHAUSTED, "the server is full"};
  }

  // How many more calls to refuse.
  std::atomic<int> refusals = 0;
  // The trailer's value. If empty, there is no trailer.
  std::string pushback = "0";
};

// Answers with the inputs, and with the rest of the request as warnings.
class Echo final : public v1::Inference::Service {
 public:
  grpc::Status Execute(grpc::ServerContext* context, const v1::ExecuteRequest* request,
                       v1::ExecuteResponse* response) override {
    ++calls;
    if (overload.Refuses()) return overload.Refusal(*context);
    if (failures-- > 0) {
      if (breaks_off) context->AddInitialMetadata("reply", "begun");
      return {grpc::StatusCode::UNAVAILABLE, "not now"};
    }
    response->set_id(request->id());
    response->set_version(request->weights().version());
    *response->mutable_outputs() = request->inputs();
    response->add_warnings(absl::StrCat("epsilon ", request->op().layer_norm().epsilon()));
    response->add_warnings(request->weights().model() + ":" + request->weights().path());
    for (const auto& [key, value] : context->client_metadata()) {
      if (key == "authorization") response->add_warnings(std::string(value.begin(), value.end()));
    }
    return grpc::Status::OK;
  }

  grpc::Status Infer(grpc::ServerContext* context, const v1::InferRequest* request,
                     v1::InferResponse* /*response*/) override {
    if (overload.Refuses()) return overload.Refusal(*context);
    if (request->model() == "slow") released.WaitForNotification();
    return {grpc::StatusCode::NOT_FOUND, "no " + request->model()};
  }

  grpc::Status Stream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>* stream) override {
    for (v1::StreamRequest request; stream->Read(&request);) {
      if (request.infer().model() == "stop") return {grpc::StatusCode::UNAVAILABLE, "stopping"};
      v1::StreamResponse response;
      const grpc::Status status =
          request.has_execute() ? Execute(context, &request.execute(), response.mutable_execute())
                                : Infer(context, &request.infer(), response.mutable_infer());
      response.set_code(status.error_code());
      response.set_message(status.error_message());
      if (request.infer().model() == "full" || request.infer().model() == "huge") {
        response.set_code(grpc::StatusCode::RESOURCE_EXHAUSTED);
        if (request.infer().model() == "full") response.set_retry_after_ms(0);
      }
      stream->Write(response);
    }
    return grpc::Status::OK;
  }

  std::atomic<int> calls = 0;
  // Execute fails this many times, after starting its reply if `breaks_off`.
  std::atomic<int> failures = 0;
  std::atomic<bool> breaks_off = false;
  Overload overload;
  absl::Notification released;
};

// Keeps the pieces of an upload, and gives them back as an export.
class Store final : public v1::Models::Service {
 public:
  grpc::Status Upload(grpc::ServerContext* /*context*/,
                      grpc::ServerReader<v1::UploadRequest>* reader,
                      v1::UploadResponse* response) override {
    v1::UploadRequest request;
    reader->Read(&request);
    header = request.header();
    if (!ending.ok()) return ending;
    while (reader->Read(&request)) pieces.emplace_back(request.data());
    response->set_version(header.version());
    return grpc::Status::OK;
  }

  grpc::Status Export(grpc::ServerContext* /*context*/, const v1::ExportRequest* /*request*/,
                      grpc::ServerWriter<v1::ExportResponse>* writer) override {
    v1::ExportResponse response;
    *response.mutable_header() = header;
    for (const std::string& piece : pieces) {
      response.set_data(piece);
      writer->Write(response);
      response.Clear();
    }
    return ending;
  }

  grpc::Status Unload(grpc::ServerContext* context, const v1::UnloadRequest* request,
                      v1::UnloadResponse* /*response*/) override {
    ++unloads;
    if (overload.Refuses()) return overload.Refusal(*context);
    if (request->model() == "busy") return {grpc::StatusCode::UNAVAILABLE, "not now"};
    return grpc::Status::OK;
  }

  void Offer(const std::vector<std::pair<std::string, uint64_t>>& files,
             std::vector<std::string> data) {
    header.Clear();
    for (const auto& [name, size] : files) {
      v1::VersionFiles::File& file = *header.add_files();
      file.set_name(name);
      file.set_size(size);
    }
    pieces = std::move(data);
  }

  v1::VersionFiles header;
  std::vector<std::string> pieces;
  grpc::Status ending;
  std::atomic<int> unloads = 0;
  Overload overload;
};

}  // namespace kiln::test
