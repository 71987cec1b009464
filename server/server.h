// The whole server, from its start to its stop.

#pragma once

#include <prometheus/exposer.h>

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "core/os/periodic.h"
#include "server/call/state.h"
#include "server/grpc/credentials.h"
#include "server/grpc/listener.h"
#include "server/grpc/router.h"
#include "server/http/listener.h"

namespace kiln {

// Not thread-safe. Destroying it waits for any call or load in progress.
class Server {
 public:
  explicit Server(Settings settings);

  // Listens, and starts loading the models. If a model of --model-id then fails, and readiness
  // needs it, the server sets failure() and sends SIGINT to its process.
  absl::Status Start();
  absl::Status failure() const;

  // Fails readiness permanently, but keeps serving. Returns false if it was still starting with
  // --model-id, so that no load balancer knows it and a download need not go on.
  bool Withdraw();

  // Refuses new calls except health checks, waits for the open ones, and stops listening. Returns
  // false, still listening, if some outlast --drain-timeout.
  bool Drain();

 private:
  absl::Status Listen();
  absl::Status ListenForScrapes();
  absl::Status RefreshSecrets();
  void LoadModels();
  void BecomeReady();
  void GiveUp(const absl::Status& why);
  std::string Addresses() const;

  ServerState state_;
  const Settings& settings_ = state_.settings;
  TlsCredentials credentials_;
  Router router_;
  Router health_router_;
  const std::shared_ptr<prometheus::Collectable> gauges_;

  mutable absl::Mutex mutex_;
  bool withdrawn_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);

  // The listener for --address, then the one for --health-address if it is set.
  std::vector<Listener> listeners_;
  // Null without --http-address.
  std::unique_ptr<HttpListener> http_;
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::string metrics_address_;
  std::optional<Periodic> secrets_reader_;
  std::optional<Periodic> poller_;
  std::jthread first_loads_;
};

}  // namespace kiln
