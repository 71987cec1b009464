// grpc.reflection.v1.ServerReflection, which describes the messages that the server is linked with.

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "reflection/v1.pb.h"
#include "server/api/messages.h"
#include "server/api/routes.h"

namespace kiln {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

constexpr int kMaxReflectionBytes = 16 << 10;

const google::protobuf::DescriptorPool& Pool() {
  return *google::protobuf::DescriptorPool::generated_pool();
}

absl::Status AddFiles(const FileDescriptor* wanted, std::string_view what,
                      ServerReflectionResponse& response) {
  if (wanted == nullptr) return absl::NotFoundError(absl::StrCat("there is no ", what));
  std::vector<const FileDescriptor*> files = {wanted};
  for (size_t next = 0; next < files.size(); ++next) {
    const FileDescriptor& file = *files[next];
    google::protobuf::FileDescriptorProto message;
    file.CopyTo(&message);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        message.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i) {
      if (std::ranges::count(files, file.dependency(i)) == 0) files.push_back(file.dependency(i));
    }
  }
  return absl::OkStatus();
}

absl::Status LookUp(const ServerReflectionRequest& request, ServerReflectionResponse& response) {
  switch (request.message_request_case()) {
    case ServerReflectionRequest::kFileByFilename:
      return AddFiles(Pool().FindFileByName(request.file_by_filename()),
                      "file " + Quoted(request.file_by_filename()), response);
    case ServerReflectionRequest::kFileContainingSymbol:
      return AddFiles(Pool().FindFileContainingSymbol(request.file_containing_symbol()),
                      "symbol " + Quoted(request.file_containing_symbol()), response);
    // No message of Kiln's can be extended.
    case ServerReflectionRequest::kFileContainingExtension:
      return absl::NotFoundError("there is no such extension");
    case ServerReflectionRequest::kAllExtensionNumbersOfType: {
      const std::string& type = request.all_extension_numbers_of_type();
      if (Pool().FindMessageTypeByName(type) == nullptr) {
        return absl::NotFoundError("there is no message " + Quoted(type));
      }
      response.mutable_all_extension_numbers_response()->set_base_type_name(type);
      return absl::OkStatus();
    }
    case ServerReflectionRequest::kListServices: {
      std::set<std::string_view> services;
      for (const Route& route : AllRoutes()) services.insert(route.service());
      for (const std::string_view service : services) {
        response.mutable_list_services_response()->add_service()->set_name(service);
      }
      return absl::OkStatus();
    }
    case ServerReflectionRequest::MESSAGE_REQUEST_NOT_SET:
      break;
  }
  return absl::UnimplementedError("the request asks for nothing that this server knows");
}

absl::Status Reflect(const ActionContext& /*context*/, const ServerReflectionRequest& request,
                     ServerReflectionResponse& response) {
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (const absl::Status status = LookUp(request, response); !status.ok()) {
    response.mutable_error_response()->set_error_code(status.raw_code());
    response.mutable_error_response()->set_error_message(status.message());
  }
  return absl::OkStatus();
}

constexpr Route ReflectionRoute(std::string_view path) {
  return {.path = path,
          .role = Role::kCaller,
          .runs = Route::Runs::kAtOnce,
          .decode = DecodeFor<Reflect, kMaxReflectionBytes>,
          .messages = Route::Messages::kStream,
          .records_success = false};
}

constexpr Route kReflectionRoutes[] = {
    ReflectionRoute("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"),
    ReflectionRoute("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"),
};

}  // namespace

std::span<const Route> ReflectionRoutes() { return kReflectionRoutes; }

}  // namespace kiln
