// The Open Inference Protocol's methods that carry no tensors, for gRPC and REST alike.

#pragma once

#include "absl/status/status.h"
#include "inference/open_inference.pb.h"
#include "server/call/route.h"

namespace kiln {

absl::Status ServerLive(const ActionContext& context, const inference::ServerLiveRequest& request,
                        inference::ServerLiveResponse& response);
absl::Status ServerReady(const ActionContext& context, const inference::ServerReadyRequest& request,
                         inference::ServerReadyResponse& response);
absl::Status ServerMetadata(const ActionContext& context,
                            const inference::ServerMetadataRequest& request,
                            inference::ServerMetadataResponse& response);
absl::Status ModelReady(const ActionContext& context, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response);
absl::Status ModelMetadata(const ActionContext& context,
                           const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response);
absl::Status ModelConfig(const ActionContext& context, const inference::ModelConfigRequest& request,
                         inference::ModelConfigResponse& response);
absl::Status ModelStatistics(const ActionContext& context,
                             const inference::ModelStatisticsRequest& request,
                             inference::ModelStatisticsResponse& response);

// These three may block.
absl::Status RepositoryIndex(const ActionContext& context,
                             const inference::RepositoryIndexRequest& request,
                             inference::RepositoryIndexResponse& response);
absl::Status RepositoryModelLoad(const ActionContext& context,
                                 const inference::RepositoryModelLoadRequest& request,
                                 inference::RepositoryModelLoadResponse& response);
absl::Status RepositoryModelUnload(const ActionContext& context,
                                   const inference::RepositoryModelUnloadRequest& request,
                                   inference::RepositoryModelUnloadResponse& response);

}  // namespace kiln
