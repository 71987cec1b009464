// Everything that an operator chooses.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/engine/engine.h"
#include "core/repository/model_id.h"
#include "core/resources/limits.h"
#include "core/resources/machine.h"

namespace kiln {

enum class ReadyWhen : uint8_t { kAllServe, kAllTried };
enum class LogFormat : uint8_t { kText, kJson };
enum class LogRequests : uint8_t { kNone, kFailed, kAll };

// flags.cc describes each field. An empty path or address, or an interval of 0, disables the
// feature.
struct Settings {
  // The defaults on `machine`.
  explicit Settings(const Machine& machine)
      : machine(machine), threads{.total = machine.cpus}, limits(machine.memory) {}

  Machine machine;
  std::filesystem::path models;
  std::optional<ModelName> model_name;
  std::vector<ModelId> model_ids;
  DType precision = DType::kFp32;
  absl::Duration poll_interval;
  std::string address = "127.0.0.1:9000";
  std::string metrics_address = "127.0.0.1:9464";
  std::string health_address;
  std::string http_address;
  Threads threads;

  ReadyWhen ready_when = ReadyWhen::kAllServe;
  absl::Duration shutdown_delay = absl::Seconds(5);
  // Together with `shutdown_delay`, this fits in the 30 seconds that Kubernetes allows by default.
  absl::Duration drain_timeout = absl::Seconds(20);
  absl::Duration max_connection_age = absl::Minutes(5);

  std::filesystem::path token_file;
  std::filesystem::path admin_token_file;
  std::filesystem::path tls_cert_file;
  std::filesystem::path tls_key_file;
  std::filesystem::path tls_client_ca_file;

  LogFormat log_format = LogFormat::kText;
  LogRequests log_requests = LogRequests::kFailed;

  Limits limits;
  absl::Duration read_timeout = absl::Seconds(60);
  absl::Duration write_timeout = absl::Seconds(60);
  // A connection under TLS holds about 100 KiB.
  size_t http_connections = std::clamp<size_t>(machine.memory >> 19, 64, 16384);
  // Longer than the minute for which most load balancers keep an idle connection.
  absl::Duration http_idle_timeout = absl::Minutes(2);
  bool bdp_probe = false;
};

}  // namespace kiln
