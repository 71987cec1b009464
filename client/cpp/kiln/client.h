// Calls a Kiln server.
//
// Thread-safe. Copies of a Client share one connection, which the first call opens and later calls
// reopen. A failure has the status code and the message that the server or gRPC gave.

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kiln/tensors.h"
#include "kiln/v1/models.pb.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// The certificates and the key are PEM text.
struct TlsOptions {
  // Who may vouch for the server. Default: the system's authorities.
  std::string authorities = {};
  // The client's own, for mutual TLS. Both or neither.
  std::string certificate = {};
  std::string key = {};
  // The name that the server's certificate must have. Default: the host in the address.
  std::string server_name = {};
};

struct ClientOptions {
  // How long a call without a deadline of its own may take.
  absl::Duration timeout = absl::InfiniteDuration();
  // Sent with every call as a bearer token, unless empty.
  std::string token = {};
  // Default: plain text, which shows the token to the network.
  std::optional<TlsOptions> tls = {};
};

// Each call reads the fields that apply to it.
struct CallOptions {
  struct Weights {
    std::string model;
    // Dotted, as in "layers.0.norm"; "." is the root.
    std::string path;
  };

  // Where Execute finds the op's weights. Default: among the inputs.
  std::optional<Weights> weights = {};
  // Of the model, or of the weights. Default: the newest.
  std::optional<int64_t> version = {};
  // The outputs wanted, in this order. Default: all.
  std::vector<std::string> outputs = {};
  // Returned in the result.
  std::string id = {};
  // Default: ClientOptions::timeout from now.
  std::optional<absl::Time> deadline = {};
  // While the server cannot be reached, waits until the deadline instead of failing at once.
  bool wait_for_ready = false;
};

// What an op or a model answered.
struct CallResult {
  std::vector<v1::Tensor> outputs;
  // Reasons to doubt the outputs.
  std::vector<std::string> warnings;
  std::string id;
  // The version that answered; 0 for an op without hosted weights.
  int64_t version = 0;

  // The output of this name, sharing its data, or NOT_FOUND.
  absl::StatusOr<v1::Tensor> Output(std::string_view name) const;

  // A copy of that output's elements, which must be Ts.
  template <typename T>
  absl::StatusOr<std::vector<T>> Values(std::string_view name) const {
    const absl::StatusOr<v1::Tensor> output = Output(name);
    if (!output.ok()) return output.status();
    return ToVector<T>(*output);
  }
};

class Client {
 public:
  // `address` is HOST:PORT, unix:PATH or any other gRPC target. Does not wait for the server.
  static absl::StatusOr<Client> Create(std::string_view address, const ClientOptions& options = {});

  // Runs one op. `op` is an op's own message, such as a v1::LayerNorm, or a v1::Op that holds one.
  absl::StatusOr<CallResult> Execute(const google::protobuf::Message& op,
                                     std::vector<v1::Tensor> inputs,
                                     const CallOptions& options = {}) const;

  // Runs a model's graph.
  absl::StatusOr<CallResult> Infer(std::string_view model, std::vector<v1::Tensor> inputs,
                                   const CallOptions& options = {}) const;

  // Every version of every model, by name and then version.
  absl::StatusOr<std::vector<v1::ModelSummary>> List(const CallOptions& options = {}) const;

  absl::StatusOr<v1::DescribeResponse> Describe(std::string_view model,
                                                const CallOptions& options = {}) const;

  // OK if the server is ready, UNAVAILABLE while it loads or drains. With `wait_for_ready`, waits
  // for it to become ready.
  absl::Status Health(const CallOptions& options = {}) const;

  // The rest need the server's admin token.

  // Makes what is served of a model match its folder, and returns its versions. `pin` replaces the
  // choice of versions that is kept there; an empty one chooses the newest.
  absl::StatusOr<std::vector<v1::ModelSummary>> Load(std::string_view model,
                                                     const std::optional<v1::Pin>& pin = {},
                                                     const CallOptions& options = {}) const;

  // Stops serving a model. Its files stay.
  absl::Status Unload(std::string_view model, const CallOptions& options = {}) const;

  // Sends `files`, a record and perhaps a model.pbtxt, as the version in `options` or else the
  // next.
  absl::StatusOr<v1::UploadResponse> Upload(std::string_view model,
                                            const std::vector<std::filesystem::path>& files,
                                            const CallOptions& options = {}) const;

  // Writes a version's files into `folder`, making it if need be, and returns their list. They
  // appear only once all have arrived. A file that is there already is ALREADY_EXISTS.
  absl::StatusOr<v1::VersionFiles> Export(std::string_view model,
                                          const std::filesystem::path& folder,
                                          const CallOptions& options = {}) const;

 private:
  class Connection;

  explicit Client(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const Connection> connection_;
};

}  // namespace kiln
