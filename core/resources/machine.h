// How much CPU and memory this process may use, and how much memory it has.

#pragma once

#include <cstddef>
#include <filesystem>

namespace kiln {

struct Machine {
  // Whole CPUs, at least 1.
  int cpus = 1;
  // Whether a quota throttles the process, so that a spinning thread takes time from the others.
  bool throttled = false;
  size_t memory = 0;
};

// The affinity mask and the physical memory, within the process's cgroup.
Machine ThisMachine();

// `machine`, narrowed by the limits of the process's cgroup (v1 or v2) and of those above it. /proc
// and /sys are looked for under `root`.
Machine WithinCgroup(Machine machine, const std::filesystem::path& root);

// In bytes.
struct ProcessMemory {
  size_t mapped = 0;
  size_t resident = 0;
  // The part of `resident` that holds files, such as the program's code.
  size_t file_backed = 0;
};

ProcessMemory MeasureProcess();

}  // namespace kiln
