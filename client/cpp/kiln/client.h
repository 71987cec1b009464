// Calls a Kiln server, or the replicas that share its name.
//
// Thread-safe. Copies of a Client share its connections, which the first call opens and later calls
// reopen. A call that is safe to repeat is retried while it is UNAVAILABLE, and an op, a model,
// texts or images also while the server is overloaded. A failure has the status code and the
// message that the server or gRPC gave.

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kiln/image.h"
#include "kiln/tensors.h"
#include "kiln/text.h"
#include "kiln/v1/models.pb.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace client_internal {
struct Answer;
class Connection;
class StreamCall;
}  // namespace client_internal

// The certificates and the key are PEM text.
struct TlsOptions {
  // The certificate authorities to trust. Default: the system's authorities.
  std::string authorities = {};
  // The client's certificate and key, for mutual TLS. Both or neither.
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
  // Whether to retry an op, a model, texts or images that are refused for overload, for up to 2 s
  // and within a budget that the client's calls share. A request on a stream is never retried.
  bool retry_overload = true;
};

// How long the server asked the caller to wait, if `status` is a refusal for overload. Nothing for
// any other status, such as the RESOURCE_EXHAUSTED of a request that can never fit.
std::optional<absl::Duration> RetryDelay(const absl::Status& status);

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
  // The outputs wanted, in this order. Default: all, or those of the model's first signature that
  // takes the inputs.
  std::vector<std::string> outputs = {};
  // Shown in the server's log, and returned in a CallResult.
  std::string id = {};
  // Default: ClientOptions::timeout from now.
  std::optional<absl::Time> deadline = {};
  // While the server cannot be reached, waits until the deadline instead of failing at once.
  bool wait_for_ready = false;
  // Whether Describe also returns the graph's steps.
  bool plan = false;
  // Upload and Export call it, on the calling thread, with the bytes so far and the total. The
  // calls that take texts or images count those.
  std::function<void(uint64_t done, uint64_t total)> progress = nullptr;
  // The W3C header of the caller's trace, which the server's log shows. It is often another
  // caller's, so one that is not printable ASCII is left out, and does not fail the call.
  std::string traceparent = {};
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

// A request whose answer may be yet to come. It carries on if this and its client are destroyed.
class PendingCall {
 public:
  // Runs once: on one of gRPC's threads, which it must not block, or at once if the request cannot
  // be sent.
  using Callback = std::function<void(const absl::StatusOr<CallResult>&)>;

  explicit PendingCall(std::shared_ptr<client_internal::Answer> answer)
      : answer_(std::move(answer)) {}

  // Blocks until the request is answered and its callback, if it has one, has returned.
  absl::StatusOr<CallResult> Wait() const;

  // Whether Wait() would return at once.
  bool IsDone() const;

  // Makes it CANCELLED, unless it has been answered or is part of a stream.
  void Cancel() const;

 private:
  std::shared_ptr<client_internal::Answer> answer_;
};

// Many requests on one call, answered in the order asked. One that fails does not end the stream.
// It stays on one replica: if that stops, the unanswered requests and all later ones fail.
class Stream {
 public:
  Stream(Stream&&) = default;
  Stream& operator=(Stream&&) = delete;
  // Does not wait. The requests so far are still answered.
  ~Stream();

  // Like the Client's methods, but they never block, so the caller must bound the number of
  // unanswered requests.
  PendingCall Execute(const google::protobuf::Message& op, std::vector<v1::Tensor> inputs,
                      const CallOptions& options = {}, PendingCall::Callback done = nullptr) const;
  PendingCall Infer(std::string_view model, std::vector<v1::Tensor> inputs,
                    const CallOptions& options = {}, PendingCall::Callback done = nullptr) const;

  // Takes no more requests, waits for the answers to those so far, and returns how the call ended.
  absl::Status Close() const;

  // Ends it now. The unanswered requests are CANCELLED.
  void Cancel() const;

 private:
  friend class Client;

  explicit Stream(std::shared_ptr<client_internal::StreamCall> call) : call_(std::move(call)) {}

  std::shared_ptr<client_internal::StreamCall> call_;
};

class Client {
 public:
  // `address` is HOST:PORT, unix:PATH or any other gRPC target. Does not wait for the server.
  static absl::StatusOr<Client> Create(std::string_view address, const ClientOptions& options = {});

  // Calls of ops and models are spread round-robin over the ready replicas.

  // Runs one op. `op` is an op's own message, such as a v1::LayerNorm, or a v1::Op that holds one.
  // A message that several ops share, such as v1::Arithmetic, must be in a v1::Op.
  absl::StatusOr<CallResult> Execute(const google::protobuf::Message& op,
                                     std::vector<v1::Tensor> inputs,
                                     const CallOptions& options = {}) const;

  // Runs a model's graph.
  absl::StatusOr<CallResult> Infer(std::string_view model, std::vector<v1::Tensor> inputs,
                                   const CallOptions& options = {}) const;

  // The same two without blocking.
  PendingCall StartExecute(const google::protobuf::Message& op, std::vector<v1::Tensor> inputs,
                           const CallOptions& options = {},
                           PendingCall::Callback done = nullptr) const;
  PendingCall StartInfer(std::string_view model, std::vector<v1::Tensor> inputs,
                         const CallOptions& options = {},
                         PendingCall::Callback done = nullptr) const;

  // These take any number of UTF-8 texts. They go in as many requests as they need, which one
  // version answers within one deadline, and the response is that of a single request.

  // A vector for each text.
  absl::StatusOr<v1::EmbedResponse> Embed(std::string_view model,
                                          const std::vector<std::string>& texts,
                                          const EmbedSettings& settings = {},
                                          const CallOptions& options = {}) const;

  // A weight for each token id that bears on each text, as SPLADE gives.
  absl::StatusOr<v1::EmbedSparseResponse> EmbedSparse(std::string_view model,
                                                      const std::vector<std::string>& texts,
                                                      const TextSettings& settings = {},
                                                      const CallOptions& options = {}) const;

  // A vector for each token of each text, special ones included, before any pooling.
  absl::StatusOr<v1::EmbedTokensResponse> EmbedTokens(std::string_view model,
                                                      const std::vector<std::string>& texts,
                                                      const TextSettings& settings = {},
                                                      const CallOptions& options = {}) const;

  // The texts' positions with their scores against `query`, the best first.
  absl::StatusOr<v1::RerankResponse> Rerank(std::string_view model, std::string_view query,
                                            const std::vector<std::string>& texts,
                                            const RerankSettings& settings = {},
                                            const CallOptions& options = {}) const;

  // The labels of each text, the best first.
  absl::StatusOr<v1::ClassifyResponse> Classify(std::string_view model,
                                                const std::vector<std::string>& texts,
                                                const ClassifySettings& settings = {},
                                                const CallOptions& options = {}) const;

  // The entities in each text.
  absl::StatusOr<v1::TagResponse> Tag(std::string_view model, const std::vector<std::string>& texts,
                                      const TagSettings& settings = {},
                                      const CallOptions& options = {}) const;

  // The answers to `question` in each text, the best first.
  absl::StatusOr<v1::AnswerResponse> Answer(std::string_view model, std::string_view question,
                                            const std::vector<std::string>& texts,
                                            const AnswerSettings& settings = {},
                                            const CallOptions& options = {}) const;

  // The tokens of each text.
  absl::StatusOr<v1::TokenizeResponse> Tokenize(std::string_view model,
                                                const std::vector<std::string>& texts,
                                                const TokenizeSettings& settings = {},
                                                const CallOptions& options = {}) const;

  // These take any number of images in the same way. Each is the content of a JPEG or PNG file, and
  // not its name.

  // A vector for each image.
  absl::StatusOr<v1::EmbedResponse> EmbedImages(std::string_view model,
                                                const std::vector<std::string>& images,
                                                const EmbedImagesSettings& settings = {},
                                                const CallOptions& options = {}) const;

  // The labels of each image, the best first.
  absl::StatusOr<v1::ClassifyResponse> ClassifyImages(std::string_view model,
                                                      const std::vector<std::string>& images,
                                                      const ClassifyImagesSettings& settings = {},
                                                      const CallOptions& options = {}) const;

  // The deadline is for the whole stream, and by default there is none.
  Stream OpenStream(const CallOptions& options = {}) const;

  // OK if a replica is ready, UNAVAILABLE while they load or drain. With `wait_for_ready`, waits
  // for one to become ready.
  absl::Status Health(const CallOptions& options = {}) const;

  // The calls that manage models stay on one replica for as long as it answers, so that each call
  // sees the effect of the one before.

  // Every version of every model, by name and then version.
  absl::StatusOr<std::vector<v1::ModelSummary>> List(const CallOptions& options = {}) const;

  absl::StatusOr<v1::DescribeResponse> Describe(std::string_view model,
                                                const CallOptions& options = {}) const;

  // These four need the server's admin token.

  // Reloads a model from its folder, and returns its versions. `pin`, which chooses the versions
  // that serve, replaces the pin stored in that folder. An empty pin chooses the newest.
  absl::StatusOr<std::vector<v1::ModelSummary>> Load(std::string_view model,
                                                     const std::optional<v1::Pin>& pin = {},
                                                     const CallOptions& options = {}) const;

  // Stops serving a model. Its files stay.
  absl::Status Unload(std::string_view model, const CallOptions& options = {}) const;

  // Sends `files` as the version in `options` or else the next. A folder stands for all that is
  // under it and not hidden, subfolders too.
  absl::StatusOr<v1::UploadResponse> Upload(std::string_view model,
                                            const std::vector<std::filesystem::path>& files,
                                            const CallOptions& options = {}) const;

  // Writes a version's files into `folder`, making it if need be, and returns their list. They
  // appear only once all have arrived. A file that is there already is ALREADY_EXISTS.
  absl::StatusOr<v1::VersionFiles> Export(std::string_view model,
                                          const std::filesystem::path& folder,
                                          const CallOptions& options = {}) const;

  // A client of the replica that the calls above use. It never moves to another. Finding it may
  // block.
  Client Pinned(const CallOptions& options = {}) const;

  // Clients that each stay on one replica, over new connections: one for each address of the name
  // or, since a load balancer may hide several behind it, many for a lone address.
  std::vector<Client> Replicas() const;

  // Makes any unary call, "/SERVICE/NAME", with this client's token, deadline and retries.
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response, const CallOptions& options = {}) const;

 private:
  explicit Client(std::shared_ptr<const client_internal::Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const client_internal::Connection> connection_;
};

}  // namespace kiln
