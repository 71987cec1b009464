// The contents of the files that the TLS flags name. Thread-safe.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/config/settings.h"

namespace kiln {

// Each is PEM, or empty if the settings name no such file.
struct Certificates {
  static absl::StatusOr<Certificates> Read(const Settings& settings);

  // Fails unless each file holds what its flag is for, and the key belongs to the certificate.
  absl::Status Check(const Settings& settings) const;

  friend bool operator==(const Certificates&, const Certificates&) = default;

  std::string chain;
  std::string key;
  std::string authorities;
};

}  // namespace kiln
