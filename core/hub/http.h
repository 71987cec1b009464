// One GET, over HTTP or HTTPS. Thread-safe.

#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/hub/settings.h"
#include "core/hub/url.h"

namespace kiln::hub {

using Headers = std::map<std::string, std::string>;

struct Reply {
  bool succeeded() const { return status == 200 || status == 206; }
  // `name` is in lower case. Empty if there is none.
  std::string Header(const std::string& name) const;

  int status = 0;
  // But for Location, the values have been percent-decoded.
  Headers headers;
  // The start of the body, unless it succeeded.
  std::string text;
};

// Takes the next piece of the body of a reply that succeeded.
using BodySink = absl::FunctionRef<absl::Status(const Reply&, std::string_view)>;

// It follows no redirect. `take` is called on another thread, and never after this returns.
// It returns at once when `proceed` fails, even while a name is being looked up. UNAVAILABLE means
// that another try may succeed.
absl::StatusOr<Reply> HttpGet(const Network& network, const Url& url, const Headers& headers,
                              absl::FunctionRef<absl::Status()> proceed, BodySink take);

}  // namespace kiln::hub
