// Prometheus metrics that are read from the server's state at each scrape.

#pragma once

#include <prometheus/collectable.h>

#include <memory>

#include "server/call/state.h"

namespace kiln {

// `state` must outlive the result.
std::shared_ptr<prometheus::Collectable> MakeGauges(const ServerState& state);

}  // namespace kiln
