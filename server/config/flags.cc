#include "server/config/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max() / 4;
// Protobuf's messages end at 2 GiB.
constexpr int64_t kLargestMessage = 1536 << 20;

// gRPC takes its times as 32 bits of milliseconds.
constexpr absl::Duration kLongest = absl::Hours(500);

// Adds flags under one heading, each with its variable and its default.
class Group {
 public:
  Group(CLI::App& app, std::string heading) : app_(app), heading_(std::move(heading)) {}

  template <typename T>
  CLI::Option* Add(const std::string& name, T& value, const std::string& help) {
    return Finish(app_.add_option(name, value, help)->capture_default_str());
  }

  template <typename T>
  void Count(const std::string& name, T& value, const std::string& help, int64_t most = 1 << 30) {
    Add(name, value, help)->type_name("N")->check(CLI::Range(int64_t{1}, most).description(""));
  }

  void Bytes(const std::string& name, size_t& value, const std::string& help, int64_t least = 1,
             int64_t most = kLargest) {
    Add(name, value, help)
        ->type_name("SIZE")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->check(CLI::Range(least, most).description(""));
  }

  CLI::Option* Path(const std::string& name, std::filesystem::path& value,
                    const std::string& help) {
    return Finish(app_.add_option(name, value, help))->type_name("PATH");
  }

  // An empty path, as from a script's unset variable, would quietly leave the server open.
  CLI::Option* Secret(const std::string& name, std::filesystem::path& value,
                      const std::string& help) {
    return Path(name, value, help)->check([](const std::string& text) -> std::string {
      return text.empty() ? "the path is empty" : "";
    });
  }

  // `words` are in the order of the enumerators.
  template <typename Enum>
  void Choice(const std::string& name, Enum& value, const std::vector<std::string>& words,
              const std::string& help) {
    const auto parse = [words, &value](const std::string& text) {
      value = static_cast<Enum>(std::ranges::find(words, text) - words.begin());
    };
    Finish(app_.add_option_function<std::string>(name, parse, help))
        ->type_name(absl::StrJoin(words, "|"))
        ->check(CLI::IsMember(words).description(""))
        ->default_str(words[static_cast<int>(value)]);
  }

  void Time(const std::string& name, absl::Duration& value, const std::string& help,
            absl::Duration least = absl::ZeroDuration()) {
    const auto parse = [name, least, &value](const std::string& text) {
      if (!absl::ParseDuration(text, &value) || value < least || value > kLongest) {
        throw CLI::ValidationError(name, absl::StrCat("expected a time such as 500ms or 30s, from ",
                                                      least, " to ", kLongest, ", not ", text));
      }
    };
    Finish(app_.add_option_function<std::string>(name, parse, help))
        ->type_name("TIME")
        ->default_str(absl::FormatDuration(value));
  }

  void Switch(const std::string& name, bool& value, const std::string& help) {
    Finish(app_.add_flag(name, value, help));
  }

 private:
  CLI::Option* Finish(CLI::Option* option) {
    const std::string name = absl::AsciiStrToUpper(option->get_lnames().front());
    return option->group(heading_)
        ->envname("KILN_" + absl::StrReplaceAll(name, {{"-", "_"}}))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  CLI::App& app_;
  std::string heading_;
};

void AddFlags(CLI::App& app, Settings& settings) {
  Group serving(app, "Serving");
  serving.Path("--models", settings.models, "A repository, one model's folder, or one record");
  serving.Switch("--check", settings.limits.check,
                 "Load them and run their examples, without listening; exit with 1 on a failure");
  serving.Time("--poll-interval", settings.poll_interval, "How often to look there; 0 for never");
  serving.Add("--address", settings.address, "HOST:PORT or unix:PATH, for gRPC");
  serving.Add("--metrics-address", settings.metrics_address, "HOST:PORT for /metrics; '' for none");
  serving.Add("--health-address", settings.health_address, "For health alone, without TLS");
  serving.Count("--threads", settings.threads.total, "Compute threads in all", 4096);
  serving.Count("--threads-per-request", settings.threads.per_request, "Of which one request uses",
                4096);

  Group lifetime(app, "Start and stop");
  lifetime.Choice("--ready-when", settings.ready_when, {"all-serve", "all-tried"},
                  "What the models found at the start must do before the server is ready");
  lifetime.Time("--shutdown-delay", settings.shutdown_delay, "Serving on after SIGTERM, not ready");
  lifetime.Time("--drain-timeout", settings.drain_timeout, "Then, waiting for the open calls");
  lifetime.Time("--max-connection-age", settings.max_connection_age,
                "After which a caller is asked to reconnect; 0 for never");

  Group access(app, "Access (the files are read again every second)");
  access.Secret("--token-file", settings.token_file, "Tokens that callers must have, one a line");
  access.Secret("--admin-token-file", settings.admin_token_file, "Tokens for admin calls too");
  CLI::Option* cert = access.Secret("--tls-cert-file", settings.tls_cert_file, "The chain, as PEM");
  cert->needs(access.Secret("--tls-key-file", settings.tls_key_file, "Its key")->needs(cert));
  access
      .Secret("--tls-client-ca-file", settings.tls_client_ca_file,
              "Requires of callers a certificate from one of these authorities")
      ->needs(cert);

  Group logs(app, "Logs");
  logs.Choice("--log-format", settings.log_format, {"text", "json"}, "Either is a line an entry");
  logs.Choice("--log-requests", settings.log_requests, {"none", "failed", "all"},
              "With 'failed', at most 10 a second");
}

void AddLimits(CLI::App& app, Settings& settings) {
  Limits& limits = settings.limits;
  Group bounds(app, "Limits (a SIZE is in bytes, or has a unit such as MB or MiB)");
  bounds.Bytes("--max-request-bytes", limits.request_bytes, "One request", 1, kLargestMessage);
  bounds.Bytes("--max-output-bytes", limits.output_bytes, "Its outputs", 1, kLargestMessage);
  bounds.Count("--max-rank", limits.record.rank, "A tensor's axes", 64);
  bounds.Count("--max-normalized-length", limits.op.normalized_length, "A normalized axis");
  bounds.Count("--max-admitted-requests", limits.admitted_requests, "Requests held at one time");
  bounds.Bytes("--max-admitted-bytes", limits.admitted_bytes, "Their memory");
  bounds.Count("--max-model-share", limits.model_share,
               "The percentage of what other models leave of both that one model may take", 100);
  bounds.Count("--max-record-tensors", limits.record.tensors, "The tensors of a record");
  bounds.Count("--max-record-nesting", limits.record.nesting, "The depth of a record", 1000);
  bounds.Bytes("--max-model-bytes", limits.record.bytes, "The memory of all the models");
  bounds.Time("--read-timeout", settings.read_timeout, "The time that a request may take to arrive",
              absl::Milliseconds(1));
  bounds.Time("--write-timeout", settings.write_timeout, "And a response to leave",
              absl::Milliseconds(1));

  Group tuning(app, "Tuning");
  tuning.Count("--max-batch-size", limits.batch_size,
               "The rows of waiting requests that may run as one; 1 for no batching", 1 << 16);
  tuning.Time("--max-batch-time", limits.batch_time, "How long such a run may be expected to take");
  tuning.Bytes("--idle-buffer-bytes", limits.idle_buffer_bytes, "Buffers kept for reuse", 0);
  tuning.Bytes("--primitive-cache-bytes", limits.primitive_cache_bytes, "Compiled kernels", 0);
  tuning.Bytes("--module-cache-bytes", limits.module_cache_bytes, "Weights packed for Execute", 0);
  tuning.Bytes("--look-ahead-bytes", limits.look_ahead_bytes,
               "What a caller may send before it is asked to", 1024, 1 << 30);
  tuning.Switch("--no-passes", limits.no_passes,
                "Run graphs node by node, as written, to check the planner against");
  tuning.Switch("--bdp-probe", settings.bdp_probe,
                "Let gRPC widen the look-ahead on slow links, at the cost of bounded memory");
}

// CLI11 passes over a variable that is empty, or whose value it would refuse of a flag.
void RefuseBadVariables(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const char* value = std::getenv(option->get_envname().c_str());
    if (option->count() > 0 || value == nullptr) continue;
    try {
      option->add_result(std::string(value))->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(option->get_envname(), error.what());
    }
  }
}

}  // namespace

std::variant<Settings, int> ParseFlags(int argc, const char* const* argv, const Machine& machine) {
  Settings settings(machine);
  CLI::App app("Serves saved weights and oneDNN's kernels over gRPC.", "kiln-server");
  app.set_version_flag("--version", "kiln-server " KILN_VERSION);
  AddFlags(app, settings);
  AddLimits(app, settings);
  try {
    app.parse(argc, argv);
    RefuseBadVariables(app);
    if (settings.limits.check && settings.models.empty()) {
      throw CLI::ValidationError("--check needs --models");
    }
    if (settings.threads.per_request > settings.threads.total) {
      throw CLI::ValidationError(absl::StrCat("--threads-per-request is ",
                                              settings.threads.per_request, ", but --threads is ",
                                              settings.threads.total));
    }
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    std::cerr << "kiln-server: " << Printable(error.what()) << '\n';
    return 2;
  }
  return settings;
}

}  // namespace kiln
