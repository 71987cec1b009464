// What the server tells Prometheus of its state at the moment of a scrape.

#pragma once

#include <prometheus/collectable.h>

#include <memory>

#include "server/call/state.h"

namespace kiln {

// `state` must outlive it.
std::shared_ptr<prometheus::Collectable> MakeGauges(const ServerState& state);

}  // namespace kiln
