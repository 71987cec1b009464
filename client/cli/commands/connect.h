// How the kiln command reaches a server.

#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln {

class Client;

// The flags, as typed.
struct ServerArguments {
  std::string address = "127.0.0.1:9000";
  std::optional<std::string> token_file;
  std::optional<std::string> timeout;
  // Any of the others implies it.
  bool tls = false;
  std::optional<std::string> tls_ca;
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  std::optional<std::string> tls_server_name;
};

// Runs `command` with a client of that server. Adds to a failure what gRPC's own message leaves
// out: which server it was, and which flag may help.
absl::Status WithClient(const ServerArguments& arguments,
                        absl::FunctionRef<absl::Status(const Client&)> command);

}  // namespace kiln
