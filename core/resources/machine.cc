#include "core/resources/machine.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

bool Lists(std::string_view commas, std::string_view item) {
  return absl::StrContains(absl::StrCat(",", commas, ","), absl::StrCat(",", item, ","));
}

// The process's cgroup in the hierarchy that has `controller`. For cgroup v2, `controller` is
// empty.
fs::path OwnGroup(const fs::path& root, std::string_view controller) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && Lists(fields[1], controller)) return fields[2];
  }
  return "/";
}

// The folders of the process's groups and of those above them, in either version's hierarchy.
std::vector<fs::path> GroupFolders(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (type != "cgroup2" && !(type == "cgroup" && Lists(fields.back(), controller))) continue;
    folders.push_back(root / fs::path(fields[4]).relative_path());
    // A container sees its own group, or one above it, at the mount point.
    const fs::path group = OwnGroup(root, type == "cgroup2" ? "" : controller);
    for (const fs::path& part : group.lexically_relative(fields[3])) {
      if (part == "..") break;
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace

Machine WithinCgroup(Machine machine, const fs::path& root) {
  // "No limit" is "max" or -1, neither of which reads as a positive number.
  for (const fs::path& folder : GroupFolders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
    if (quota <= 0 || period <= 0) continue;
    machine.cpus = std::clamp<int64_t>(quota / period, 1, machine.cpus);
    machine.throttled = true;
  }
  for (const fs::path& folder : GroupFolders(root, "memory")) {
    int64_t limit = 0;
    std::ifstream(folder / "memory.max") >> limit;
    std::ifstream(folder / "memory.limit_in_bytes") >> limit;
    if (limit > 0) machine.memory = std::min<size_t>(machine.memory, limit);
  }
  return machine;
}

Machine ThisMachine() {
  cpu_set_t mask[8] = {};  // Room for the most CPUs that Linux supports.
  sched_getaffinity(0, sizeof(mask), mask);
  return WithinCgroup({.cpus = std::max(1, CPU_COUNT_S(sizeof(mask), mask)),
                       .memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize())},
                      "/");
}

ProcessMemory MeasureProcess() {
  // Kept open, so that it still works once callers have used up the file descriptors.
  static const int kFile = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  std::string text(128, ' ');
  std::ignore = pread(kFile, text.data(), text.size(), 0);
  ProcessMemory pages;
  std::istringstream(text) >> pages.mapped >> pages.resident >> pages.file_backed;
  const size_t page = getpagesize();
  return {pages.mapped * page, pages.resident * page, pages.file_backed * page};
}

}  // namespace kiln
