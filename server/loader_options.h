// How the server and --check load models.

#pragma once

#include <functional>

#include "core/engine/engine.h"
#include "core/repository/loader.h"
#include "server/config/settings.h"

namespace kiln {

inline Loader::Options LoaderOptions(const Settings& settings, Engine& engine) {
  return {.run_trial = std::bind_front(&Engine::RunSupervised, &engine),
          .lone_name = settings.model_name,
          .ids = settings.model_ids,
          .precision = settings.precision,
          .progress_bar = settings.log_format == LogFormat::kText};
}

}  // namespace kiln
