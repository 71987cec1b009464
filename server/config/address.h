// The addresses that the server listens on.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace kiln {

// Fails, with the cause, unless HOST:PORT or unix:PATH is free to listen on. gRPC would only say
// that it could not listen, or would take a unix socket away from the server that has it.
absl::Status CheckFree(std::string_view address);

// The host of HOST or HOST:PORT, without the brackets of an IPv6 address.
std::string_view HostOf(std::string_view address);

// `address`, with `port` in place of its own if it has one.
std::string WithPort(std::string_view address, int port);

}  // namespace kiln
