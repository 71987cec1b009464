// kiln-server: sets up the process, serves, and stops on SIGINT or SIGTERM.

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <variant>

#include "absl/log/log.h"
#include "server/check.h"
#include "server/config/flags.h"
#include "server/grpc/io/event_engine.h"
#include "server/server.h"
#include "server/telemetry/log.h"

namespace {

// OpenMP's threads spin between tasks, which under a quota takes time from the work. OpenMP reads
// its wait policy when the program is loaded, so changing the policy requires a re-exec.
void StopSpinningIfThrottled(const kiln::Settings& settings, char** argv) {
  if (!settings.machine.throttled || settings.threads.per_request.value_or(1) == 1 ||
      std::getenv("OMP_WAIT_POLICY") != nullptr) {
    return;
  }
  setenv("OMP_WAIT_POLICY", "passive", 1);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), argv);
}

// gRPC allocates its buffers afresh for each request. By default malloc would hand them back to the
// system each time, and the page faults would cost more than the op.
void KeepFreedMemory(const kiln::Machine& machine) {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  // Memory freed in one malloc arena cannot be reused by another, and gRPC reads on any of its
  // threads. So use only enough arenas to avoid lock contention, and fewer if memory is small.
  const size_t arenas = std::min<size_t>(machine.cpus / 2, machine.memory >> 29);
  mallopt(M_ARENA_MAX, std::max(1, static_cast<int>(arenas)));
}

int ExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  std::cerr << "kiln-server: " << status.message() << '\n';
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const auto parsed = kiln::ParseFlags(argc, argv, kiln::ThisMachine());
  if (const int* code = std::get_if<int>(&parsed)) return *code;
  const auto& settings = std::get<kiln::Settings>(parsed);
  StopSpinningIfThrottled(settings, argv);
  KeepFreedMemory(settings.machine);
  kiln::StartLogging(settings.log_format);

  if (settings.limits.check) return ExitCode(kiln::CheckModels(settings));

  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  // Blocked before any thread starts, so that only sigwait() sees them.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  if (const absl::Status status = kiln::RunGrpcOnEventLoop(settings.machine.cpus); !status.ok()) {
    return ExitCode(status);
  }
  kiln::Server server(settings);
  if (const absl::Status status = server.Start(); !status.ok()) return ExitCode(status);
  int received = 0;
  sigwait(&stop, &received);
  LOG(INFO) << "stopping";
  if (received == SIGTERM && server.Withdraw()) {
    // Load balancers take a while to notice. A second signal cuts the wait short.
    const timespec delay = absl::ToTimespec(settings.shutdown_delay);
    sigtimedwait(&stop, nullptr, &delay);
  }
  if (server.Drain()) {
    LOG(INFO) << "stopped";
  } else {
    LOG(ERROR) << "stopped with calls still open after --drain-timeout";
  }
  // Nobody is waiting for a load that may still be running.
  std::quick_exit(ExitCode(server.failure()));
}
