#include "server/config/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/errors/quote.h"
#include "core/importer/precision.h"

namespace kiln {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max() / 4;
// A protobuf message cannot exceed 2 GiB.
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

  // `parse` returns a status, whose message is the flag's error.
  template <typename Parse>
  CLI::Option* Parsed(const std::string& name, Parse parse, const std::string& help) {
    const auto run = [name, parse](const std::string& text) { ThrowIfFailed(name, parse(text)); };
    return Finish(app_.add_option_function<std::string>(name, run, help));
  }

  // The same for a flag that may be repeated, with all of its values.
  template <typename Parse>
  CLI::Option* Repeated(const std::string& name, Parse parse, const std::string& help) {
    const auto run = [name, parse](const std::vector<std::string>& texts) {
      ThrowIfFailed(name, parse(texts));
    };
    return Finish(app_.add_option_function<std::vector<std::string>>(name, run, help))
        ->expected(1)
        ->allow_extra_args(false)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

 private:
  static void ThrowIfFailed(const std::string& name, const absl::Status& status) {
    if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
  }

  CLI::Option* Finish(CLI::Option* option) {
    const std::string name = absl::AsciiStrToUpper(option->get_lnames().front());
    return option->group(heading_)
        ->envname("KILN_" + absl::StrReplaceAll(name, {{"-", "_"}}))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  CLI::App& app_;
  std::string heading_;
};

void AddModelFlags(Group& group, Settings& settings) {
  group.Path("--models", settings.models, "A repository, one model's folder, or one record");
  const auto name = [&settings](const std::string& text) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(settings.model_name, ModelName::Parse(text));
    return absl::OkStatus();
  };
  group.Parsed("--model-name", name, "The name of the model, if --models is only one")
      ->type_name("NAME");
  const auto ids = [&settings](std::vector<std::string> texts) -> absl::Status {
    // Only the variable has commas between ids, since a folder's name may have one.
    if (const char* variable = std::getenv("KILN_MODEL_ID");
        variable != nullptr && texts == std::vector<std::string>{variable}) {
      texts = absl::StrSplit(variable, ',', absl::SkipWhitespace());
      for (std::string& text : texts) absl::StripAsciiWhitespace(&text);
    }
    ABSL_ASSIGN_OR_RETURN(settings.model_ids, ParseModelIds(texts));
    return absl::OkStatus();
  };
  group
      .Repeated("--model-id", ids,
                "A model on the Hugging Face Hub, or a folder. It may be repeated")
      ->type_name("[NAME=]ID[@REVISION]");
  const auto precision = [&settings](const std::string& text) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(settings.precision, ParsePrecision(text));
    return absl::OkStatus();
  };
  group.Parsed("--precision", precision, "The type in which models without a manifest multiply")
      ->type_name("f32|bf16|int8")
      ->default_str("f32");
}

void AddFlags(CLI::App& app, Settings& settings) {
  Group serving(app, "Serving");
  AddModelFlags(serving, settings);
  serving.Switch("--check", settings.limits.check,
                 "Load the models and run their examples, without listening; exit 1 on failure");
  serving.Time("--poll-interval", settings.poll_interval,
               "How often to check --models for changes; 0 for never");
  serving.Add("--address", settings.address, "HOST:PORT or unix:PATH, for gRPC");
  serving.Add("--http-address", settings.http_address,
              "HOST:PORT or unix:PATH, for HTTP; off unless given");
  serving.Add("--metrics-address", settings.metrics_address, "HOST:PORT for /metrics; '' for none");
  serving.Add("--health-address", settings.health_address,
              "A second address that serves only health checks, without TLS");
  serving.Count("--threads", settings.threads.total, "Total compute threads", 4096);
  serving.Count("--threads-per-request", settings.threads.per_request,
                "A fixed number of compute threads for each request; "
                "by default a request uses one, and any that are idle",
                4096);

  Group lifetime(app, "Start and stop");
  lifetime.Choice("--ready-when", settings.ready_when, {"all-serve", "all-tried"},
                  "Be ready once all the initial models serve, or once each has loaded or failed");
  lifetime.Time("--shutdown-delay", settings.shutdown_delay,
                "How long to keep serving after SIGTERM, while failing readiness");
  lifetime.Time("--drain-timeout", settings.drain_timeout,
                "How long to wait for open calls when stopping");
  lifetime.Time("--max-connection-age", settings.max_connection_age,
                "Ask a caller to reconnect after this long; 0 for never");

  Group access(app, "Access (the files are read again every second)");
  access.Secret("--token-file", settings.token_file, "Tokens that callers must have, one a line");
  access.Secret("--admin-token-file", settings.admin_token_file,
                "Tokens that allow admin calls as well as all others");
  CLI::Option* cert = access.Secret("--tls-cert-file", settings.tls_cert_file,
                                    "The server's certificate chain, as PEM");
  cert->needs(
      access.Secret("--tls-key-file", settings.tls_key_file, "The server's private key, as PEM")
          ->needs(cert));
  access
      .Secret("--tls-client-ca-file", settings.tls_client_ca_file,
              "Require callers to present a certificate from one of these CAs")
      ->needs(cert);

  Group logs(app, "Logs");
  logs.Choice("--log-format", settings.log_format, {"text", "json"},
              "The log's format; both write one line per entry");
  logs.Choice("--log-requests", settings.log_requests, {"none", "failed", "all"},
              "Which requests to log; 'failed' logs at most 10 per second");
}

void AddLimits(CLI::App& app, Settings& settings) {
  Limits& limits = settings.limits;
  Group bounds(app, "Limits (a SIZE is in bytes, or has a unit such as MB or MiB)");
  bounds.Bytes("--max-memory-bytes", limits.memory_bytes,
               "The memory of the whole process, which sets the other sizes' defaults", 32 << 20);
  bounds.Bytes("--max-request-bytes", limits.request_bytes, "The size of one request", 1,
               kLargestMessage);
  bounds.Bytes("--max-output-bytes", limits.output_bytes, "The size of one request's outputs", 1,
               kLargestMessage);
  bounds.Count("--max-image-pixels", limits.image_pixels,
               "The pixels of one image, which are counted before it is decoded");
  bounds.Count("--max-rank", limits.record.rank, "The number of axes of a tensor", 64);
  bounds.Count("--max-normalized-length", limits.op.normalized_length,
               "The length of an axis that a norm normalizes");
  bounds.Count("--max-admitted-requests", limits.admitted_requests, "Requests held at one time");
  bounds.Bytes("--max-admitted-bytes", limits.admitted_bytes,
               "The memory of all admitted requests");
  bounds.Count("--max-model-share", limits.model_share,
               "One model's largest share, in percent, of the admitted requests and bytes "
               "that other models are not using",
               100);
  bounds.Count("--max-record-tensors", limits.record.tensors, "The number of tensors in a record");
  bounds.Count("--max-record-nesting", limits.record.nesting, "The nesting depth of a record",
               1000);
  bounds.Bytes("--max-model-bytes", limits.record.bytes,
               "The memory of all models and training runs");
  bounds.Time("--max-run-time", limits.run_time,
              "The time that a request, or a model's warm-up, may compute for",
              absl::Milliseconds(1));
  bounds.Time("--read-timeout", settings.read_timeout, "The time that a request may take to arrive",
              absl::Milliseconds(1));
  bounds.Time("--write-timeout", settings.write_timeout,
              "The time that sending a response may take", absl::Milliseconds(1));
  bounds.Count("--max-http-connections", settings.http_connections,
               "HTTP connections that are open at one time");
  bounds.Time("--http-idle-timeout", settings.http_idle_timeout,
              "The time that an HTTP connection may wait for a request", absl::Milliseconds(1));

  Group tuning(app, "Tuning");
  tuning.Count("--max-batch-size", limits.batch_size,
               "The most rows in a batch of requests; 1 disables batching", 1 << 16);
  tuning.Count("--max-batch-tokens", limits.batch_tokens,
               "The most tokens in a batch of texts or images; a longer text runs alone", 1 << 20);
  tuning.Count("--max-request-texts", limits.request_texts,
               "The most texts or images in one request", 1 << 14);
  tuning.Time("--max-batch-time", limits.batch_time, "The longest estimated run time of a batch");
  tuning.Bytes("--idle-buffer-bytes", limits.idle_buffer_bytes, "Buffers kept for reuse", 0);
  tuning.Bytes("--primitive-cache-bytes", limits.primitive_cache_bytes,
               "The cache of compiled oneDNN kernels", 0);
  tuning.Bytes("--module-cache-bytes", limits.module_cache_bytes,
               "The cache of hosted weights packed for Execute", 0);
  tuning.Bytes("--look-ahead-bytes", limits.look_ahead_bytes,
               "How much of a request a caller may send before the server reads it", 1024, 1 << 30);
  tuning.Switch("--no-passes", limits.no_passes,
                "Run graphs as written, without the optimization passes, for comparison");
  tuning.Switch("--bdp-probe", settings.bdp_probe,
                "Let gRPC exceed --look-ahead-bytes on slow links, which can use more memory");
}

// CLI11 silently ignores an environment variable that is empty or invalid. Check it as a flag
// instead.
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
    if (settings.limits.memory_bytes != machine.memory) {
      // The other limits' defaults follow from it.
      Machine stated = machine;
      stated.memory = settings.limits.memory_bytes;
      return ParseFlags(argc, argv, stated);
    }
    if (settings.limits.check && settings.models.empty() && settings.model_ids.empty()) {
      throw CLI::ValidationError("--check needs --models or --model-id");
    }
    if (settings.model_name && settings.models.empty()) {
      throw CLI::ValidationError("--model-name needs --models; a --model-id is named as NAME=ID");
    }
    if (settings.threads.per_request > settings.threads.total) {
      throw CLI::ValidationError(absl::StrCat("--threads-per-request is ",
                                              *settings.threads.per_request, ", but --threads is ",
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
