// Finds the route that a request's method and target name.

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/call/http_route.h"

namespace kiln {

// Thread-safe. Of the patterns that match a path, the one with the most fixed segments is chosen.
class HttpRouter {
 public:
  struct Match {
    // An error if no route takes the request.
    absl::Status status;
    // After an error, a route of the API that the caller seems to mean, for its shape of errors.
    const HttpRoute* route;
  };

  // It borrows the routes, of which there is at least one. No two have the same pattern.
  explicit HttpRouter(std::span<const HttpRoute> routes);

  // Sets what the target says in `exchange`, which already has the request's headers.
  Match Find(std::string_view method, std::string_view target, HttpExchange& exchange) const;

 private:
  struct Entry {
    const HttpRoute* route;
    std::vector<std::string_view> segments;
    int fixed_segments;
  };

  Match NoRoute(std::string_view path) const;

  std::vector<Entry> entries_;
};

}  // namespace kiln
