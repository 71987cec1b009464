// What the routes share.

#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "core/engine/engine.h"
#include "core/repository/loader.h"
#include "core/repository/repository.h"
#include "core/resources/caches.h"
#include "core/training/trainer.h"
#include "server/access/policy.h"
#include "server/call/allowance.h"
#include "server/call/intake.h"
#include "server/call/open_calls.h"
#include "server/call/readiness.h"
#include "server/config/settings.h"
#include "server/telemetry/call_recorder.h"

namespace kiln {

// Each part is thread-safe.
struct ServerState {
  explicit ServerState(Settings chosen)
      : settings(std::move(chosen)),
        caches(settings.limits),
        repository(caches),
        engine(repository, caches, settings.limits, settings.threads),
        trainer(repository, caches, engine),
        recorder(settings.log_requests),
        policy(settings),
        intake(settings, engine, caches) {}

  absl::StatusOr<Loader*> FindLoader() const {
    if (loader != nullptr) return loader.get();
    return absl::FailedPreconditionError("the server was started without --models");
  }

  const Settings settings;
  Caches caches;
  Repository repository;
  Engine engine;
  // Null without --models or --model-id. Set before any call is admitted.
  std::unique_ptr<Loader> loader;
  Trainer trainer;
  CallRecorder recorder;
  Policy policy;
  Allowance allowance;
  OpenCalls open_calls;
  // The calls without tensors that the drain does not wait for: those whose request has not
  // arrived, and health calls, which anyone may make even while draining.
  OpenCalls unawaited_calls;
  Readiness readiness;
  Intake intake;
};

}  // namespace kiln
