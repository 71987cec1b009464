#include "server/server.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <functional>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "server/api/routes.h"
#include "server/call/gauges.h"
#include "server/config/address.h"
#include "server/grpc/auth.h"
#include "server/loader_options.h"

namespace kiln {

Server::Server(Settings settings)
    : state_(std::move(settings)),
      credentials_(settings_),
      router_(state_, AllRoutes()),
      health_router_(state_, HealthRoutes()),
      gauges_(MakeGauges(state_)) {}

absl::Status Server::Listen() {
  const auto add = [this](std::string_view flag, absl::StatusOr<Listener> listener) {
    if (!listener.ok()) return About(flag, listener.status());
    listeners_.push_back(*std::move(listener));
    return absl::OkStatus();
  };
  std::shared_ptr<grpc::ServerCredentials> credentials = credentials_.Get();
  credentials->SetAuthMetadataProcessor(CheckMethods(state_, router_));
  ABSL_RETURN_IF_ERROR(add("--address " + Printable(settings_.address),
                           Listener::ForCalls(settings_, credentials, router_, state_.intake)));
  if (!settings_.health_address.empty()) {
    credentials = PlaintextCredentials();
    credentials->SetAuthMetadataProcessor(
        CheckMethods(state_, health_router_,
                     "; this is --health-address, which serves only grpc.health.v1.Health"));
    ABSL_RETURN_IF_ERROR(add("--health-address " + Printable(settings_.health_address),
                             Listener::ForHealth(settings_, credentials, health_router_)));
  }
  if (!settings_.http_address.empty()) {
    auto http = HttpListener::Start(state_, AllHttpRoutes());
    ABSL_RETURN_IF_ERROR(
        About("--http-address " + Printable(settings_.http_address), http.status()));
    http_ = *std::move(http);
  }
  return About("--metrics-address " + Printable(settings_.metrics_address), ListenForScrapes());
}

absl::Status Server::ListenForScrapes() {
  if (settings_.metrics_address.empty()) return absl::OkStatus();
  if (settings_.metrics_address.starts_with("unix:")) {
    return absl::InvalidArgumentError("expected HOST:PORT, since Prometheus scrapes over TCP");
  }
  ABSL_RETURN_IF_ERROR(CheckFree(settings_.metrics_address));
  try {
    // Even an idle connection holds a thread, so allow several threads and time out quickly.
    exposer_ = std::make_unique<prometheus::Exposer>(
        std::vector<std::string>{"listening_ports", settings_.metrics_address, "num_threads", "8",
                                 "request_timeout_ms", "5000"});
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrCat("cannot listen: ", Printable(error.what())));
  }
  exposer_->RegisterCollectable(state_.recorder.metrics());
  exposer_->RegisterCollectable(gauges_);
  metrics_address_ = WithPort(settings_.metrics_address, exposer_->GetListeningPorts().front());
  return absl::OkStatus();
}

absl::Status Server::RefreshSecrets() {
  absl::Status status = state_.policy.Refresh();
  status.Update(credentials_.Refresh());
  if (http_ != nullptr) status.Update(http_->RefreshCertificates());
  return status;
}

std::string Server::Addresses() const {
  return absl::StrCat(
      listeners_.size() > 1 ? absl::StrCat("health=", listeners_.back().address(), " ") : "",
      "grpc=", listeners_.front().address(), " metrics=", metrics_address_,
      http_ != nullptr ? " http=" + http_->address() : "");
}

absl::Status Server::Start() {
  ABSL_RETURN_IF_ERROR(RefreshSecrets());
  ABSL_RETURN_IF_ERROR(Listen());
  if (!settings_.models.empty() || !settings_.model_ids.empty()) {
    Loader::Options options = LoaderOptions(settings_, state_.engine);
    options.on_complete = [this] { BecomeReady(); };
    if (settings_.ready_when == ReadyWhen::kAllServe) {
      options.on_id_failed = std::bind_front(&Server::GiveUp, this);
    }
    ABSL_ASSIGN_OR_RETURN(state_.loader,
                          Loader::Open(settings_.models, state_.repository, state_.caches,
                                       settings_.limits, std::move(options)));
  }
  state_.policy.Set(Policy::Phase::kOpen);
  LOG(INFO) << "listening: " << Addresses();
  secrets_reader_.emplace(absl::Seconds(1), [this, latest = absl::OkStatus()]() mutable {
    const absl::Status status = RefreshSecrets();
    LOG_IF(ERROR, !status.ok() && status != latest) << status.message() << "; keeping the old one";
    latest = status;
  });
  if (state_.loader == nullptr) {
    BecomeReady();
  } else {
    first_loads_ = std::jthread([this] { LoadModels(); });
    if (settings_.poll_interval > absl::ZeroDuration()) {
      poller_.emplace(settings_.poll_interval, [this] { state_.loader->Poll(); });
    }
  }
  return absl::OkStatus();
}

void Server::LoadModels() {
  state_.loader->LoadAll();
  if (settings_.ready_when == ReadyWhen::kAllTried) BecomeReady();
  absl::MutexLock lock(mutex_);
  LOG_IF(ERROR, !state_.readiness.ready() && !withdrawn_)
      << "a model did not load, so serving but not ready: " << Addresses();
}

void Server::BecomeReady() {
  absl::MutexLock lock(mutex_);
  if (state_.readiness.ready() || withdrawn_) return;
  state_.readiness.Set(true);
  LOG(INFO) << "ready: " << Addresses();
}

void Server::GiveUp(const absl::Status& why) {
  absl::MutexLock lock(mutex_);
  if (std::exchange(withdrawn_, true)) return;
  failure_ = why;
  kill(getpid(), SIGINT);
}

absl::Status Server::failure() const {
  absl::MutexLock lock(mutex_);
  return failure_;
}

bool Server::Withdraw() {
  if (http_ != nullptr) http_->WindDown();
  absl::MutexLock lock(mutex_);
  const bool starting = !state_.readiness.ready() && !settings_.model_ids.empty();
  withdrawn_ = true;
  state_.readiness.Set(false);
  return !starting;
}

bool Server::Drain() {
  Withdraw();
  state_.policy.Set(Policy::Phase::kClosing);
  // A load that is nearly done may finish, so that a rollout does not fail a quick upload.
  const absl::Duration grace = std::min(absl::Seconds(1), settings_.drain_timeout);
  bool drained = state_.open_calls.Drain(grace);
  if (state_.loader != nullptr) state_.loader->Stop();
  drained = drained || state_.open_calls.Drain(settings_.drain_timeout - grace);
  for (const auto& [model, run] : state_.trainer.List()) {
    LOG_IF(WARNING, run.step > run.base_step)
        << "model " << Quoted(model) << ": the steps after step " << run.base_step
        << " were not published, and are lost";
  }
  if (!drained) return false;
  for (Listener& listener : listeners_) listener.Stop();
  if (http_ != nullptr) http_->Stop();
  return true;
}

}  // namespace kiln
