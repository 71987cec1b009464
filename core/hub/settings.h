// What the environment says of the Hub. The variables are those of huggingface_hub.

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/hub/url.h"

namespace kiln::hub {

// How to reach any host.
struct Network {
  // The proxy that leads to `url`, if there is one.
  absl::StatusOr<std::optional<Url>> ProxyFor(const Url& url) const;

  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;
  // The authorities to trust. If both are empty, OpenSSL's own are.
  std::filesystem::path ca_file;
  std::filesystem::path ca_folder;
  // The longest wait for the next bytes of a reply.
  absl::Duration read_timeout = absl::Seconds(30);
};

struct Settings {
  static absl::StatusOr<Settings> FromEnvironment();

  // Its target has no final slash, and so is usually empty.
  Url endpoint;
  std::filesystem::path cache;
  // May be empty. It goes only to the origin of `endpoint`.
  std::string token;
  bool offline = false;
  bool progress_bars = true;
  Network network;
};

}  // namespace kiln::hub
