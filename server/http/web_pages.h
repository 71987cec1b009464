// Keeps web pages from calling a server that has no token.
//
// A browser lets any page POST to any address, such as its user's loopback, without asking the
// server first. A page whose name is then pointed at that address (DNS rebinding) can read the
// replies too. Content-Type is no defence, since real clients send none, or a form's.

#pragma once

#include "absl/status/status.h"
#include "server/call/http_route.h"
#include "server/config/settings.h"

namespace kiln {

// Fails if the headers show that a page made the request. `loopback` says whether the server
// listens only there. With --token-file nothing fails, since a page has no token.
absl::Status CheckNotFromWebPage(const HttpHeaders& headers, const Settings& settings,
                                 bool loopback);

}  // namespace kiln
