#include "client/cli/commands/connect.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/terminal/paths.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

bool UsesTls(const ServerArguments& arguments) {
  return arguments.tls || arguments.tls_ca || arguments.tls_cert || arguments.tls_key ||
         arguments.tls_server_name;
}

absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text) {
  absl::Duration timeout;
  const bool parsed =
      absl::ParseDuration(text, &timeout) || absl::ParseDuration(text + "s", &timeout);
  if (parsed && timeout > absl::ZeroDuration()) return timeout;
  return absl::InvalidArgumentError(absl::StrCat(
      "--timeout takes seconds above 0, a time such as 250ms, or inf, but got ", Quoted(text)));
}

// The text in the file that `flag` names, or none if the flag was not given. An empty file is
// refused, since going on without what it should hold would be less secure.
absl::StatusOr<std::string> ReadCredential(std::string_view flag,
                                           const std::optional<std::string>& path) {
  if (!path) return "";
  absl::StatusOr<std::string> text = ReadArgumentText(*path);
  ABSL_RETURN_IF_ERROR(About(flag, text.status()));
  if (!text->empty()) return text;
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", *path, " is empty"));
}

absl::StatusOr<Client> Connect(const ServerArguments& arguments, ClientOptions options) {
  ABSL_ASSIGN_OR_RETURN(options.timeout, ParseTimeout(arguments.timeout.value_or("inf")));
  ABSL_ASSIGN_OR_RETURN(options.token, ReadCredential("--token-file", arguments.token_file));
  if (UsesTls(arguments)) {
    TlsOptions& tls = options.tls.emplace();
    ABSL_ASSIGN_OR_RETURN(tls.authorities, ReadCredential("--tls-ca", arguments.tls_ca));
    ABSL_ASSIGN_OR_RETURN(tls.certificate, ReadCredential("--tls-cert", arguments.tls_cert));
    ABSL_ASSIGN_OR_RETURN(tls.key, ReadCredential("--tls-key", arguments.tls_key));
    tls.server_name = arguments.tls_server_name.value_or("");
  }
  return Client::Create(arguments.address, options);
}

// What gRPC's words for a failed connection usually mean.
std::string_view ConnectionHint(std::string_view message, const ServerArguments& arguments) {
  const auto says = [&](std::string_view words) { return absl::StrContains(message, words); };
  const bool hung_up = says("failed to connect") &&
                       (says("closed") || says("reset") || says("Broken pipe") || says("alert"));
  if (!UsesTls(arguments)) return hung_up ? "; if it serves TLS, pass --tls or --tls-ca" : "";
  if (message == "empty address list") {
    return "; a TLS file is damaged, or the key is not the certificate's";
  }
  if (says("wrong version number")) return "; it does not serve TLS";
  if (says("verify failed") && !arguments.tls_ca) return "; name its authority with --tls-ca";
  if (says("not in peer certificate")) return "; give the name that is with --tls-server-name";
  if (!hung_up) return "";
  return arguments.tls_cert ? "; it may not trust the certificate in --tls-cert"
                            : "; if it wants a certificate, pass --tls-cert and --tls-key";
}

absl::Status Explain(const absl::Status& status, const ServerArguments& arguments) {
  const std::string_view message = status.message();
  if (absl::IsDeadlineExceeded(status) && arguments.timeout) {
    return About(absl::StrCat("no answer from ", arguments.address, " within --timeout ",
                              *arguments.timeout),
                 status);
  }
  if (absl::IsUnavailable(status)) {
    return absl::UnavailableError(
        absl::StrCat(arguments.address, ": ", message, ConnectionHint(message, arguments)));
  }
  if (absl::IsUnauthenticated(status) && !arguments.token_file) {
    return absl::UnauthenticatedError(absl::StrCat(message, "; pass --token-file"));
  }
  return status;
}

}  // namespace

void AddServerFlags(CLI::App& command, ServerArguments& arguments, const std::string& timeout) {
  const auto add = [&](const char* name, const char* type, auto& value, const std::string& help) {
    command.add_option(name, value, help)->type_name(type)->group("SERVER");
  };
  add("--address", "ADDRESS", arguments.address,
      "HOST:PORT or unix:PATH. Default: $KILN_ADDRESS, or else " + ServerArguments().address);
  add("--token-file", "FILE", arguments.token_file,
      "Holds a bearer token. Default: $KILN_TOKEN_FILE");
  add("--timeout", "TIME", arguments.timeout,
      "Seconds to wait, a time such as 250ms, or inf. Default: " + timeout);
  command.add_flag("--tls", arguments.tls, "Use TLS, as each flag below also does")
      ->group("SERVER");
  add("--tls-ca", "FILE", arguments.tls_ca, "The authorities to trust. Default: the system's");
  add("--tls-cert", "FILE", arguments.tls_cert, "This client's certificate, for mutual TLS");
  add("--tls-key", "FILE", arguments.tls_key, "Its private key");
  add("--tls-server-name", "NAME", arguments.tls_server_name,
      "The name in the server's certificate. Default: the address's host");
}

CLI::App& AddServerCommand(CommandLine& line, const CommandInfo& info,
                           std::function<absl::Status(const Client&)> run, const char* timeout,
                           const ClientOptions& options) {
  CLI::App& command =
      AddCommand(line, info,
                 [&server = line.server, run = std::move(run), timeout, options]() -> absl::Status {
                   if (!server.timeout) server.timeout = timeout;
                   ABSL_ASSIGN_OR_RETURN(const Client client, Connect(server, options));
                   return Explain(run(client), server);
                 });
  AddServerFlags(command, line.server, timeout);
  return command;
}

}  // namespace kiln
