#include "server/config/address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace kiln {
namespace {

absl::Status Cannot(int error) { return absl::ErrnoToStatus(error, "cannot listen"); }

absl::Status CheckUnix(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) return Cannot(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const absl::Cleanup closer = [probe] { close(probe); };
  if (std::error_code missing; std::filesystem::is_socket(path, missing)) {
    // A socket that refuses connections was left by a server that died, and is replaced.
    const bool stale = connect(probe, generic, sizeof(address)) != 0 && errno == ECONNREFUSED;
    return stale ? absl::OkStatus() : Cannot(EADDRINUSE);
  }
  if (bind(probe, generic, sizeof(address)) != 0) return Cannot(errno);
  unlink(address.sun_path);
  return absl::OkStatus();
}

absl::Status CheckTcp(std::string_view host, const std::string& port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(std::string(host).c_str(), port.c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(absl::StrCat("cannot find the host: ", gai_strerror(error)));
  }
  const absl::Cleanup freer = [found] { freeaddrinfo(found); };
  // A name may have addresses that this machine lacks, such as IPv6 ones.
  int error = -1;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const int probe = socket(each->ai_family, SOCK_STREAM, 0);
    if (probe < 0) continue;  // [::] is served over IPv4 where there is no IPv6.
    const absl::Cleanup closer = [probe] { close(probe); };
    const int on = 1;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(probe, each->ai_addr, each->ai_addrlen) == 0) {
      error = 0;
    } else if (errno == EADDRINUSE) {
      return Cannot(errno);
    } else if (error != 0) {
      error = errno;
    }
  }
  return error > 0 ? Cannot(error) : absl::OkStatus();
}

}  // namespace

absl::Status CheckFree(std::string_view address) {
  if (absl::ConsumePrefix(&address, "unix:")) return CheckUnix(absl::StripPrefix(address, "//"));
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string_view::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > 65535) {
    return absl::InvalidArgumentError("expected HOST:PORT, such as 0.0.0.0:9000");
  }
  return CheckTcp(HostOf(address), absl::StrCat(port));
}

std::string_view HostOf(std::string_view address) {
  if (!address.ends_with(']')) address = address.substr(0, address.rfind(':'));
  return absl::StripSuffix(absl::StripPrefix(address, "["), "]");
}

std::string WithPort(std::string_view address, int port) {
  if (address.starts_with("unix:")) return std::string(address);
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

}  // namespace kiln
