// Times one way of taking in a file, for records_open.py. Prints the seconds, and the process's
// peak resident bytes.
//
//   open FILE   ReadRecord()
//   read FILE   one read() into new memory: the least that owning the bytes takes
//   scan FILE   read() through one small buffer, keeping nothing

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "core/record/read.h"

namespace {

using Clock = std::chrono::steady_clock;

// Not getrusage(), whose peak starts at that of the process that started this one.
size_t PeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

int Report(Clock::time_point start) {
  const std::chrono::duration<double> seconds = Clock::now() - start;
  std::cout << seconds.count() << ' ' << PeakBytes() << '\n';
  return EXIT_SUCCESS;
}

int Fail(std::string_view message) {
  std::cerr << message << '\n';
  return EXIT_FAILURE;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return Fail("usage: bench_open_record open|read|scan FILE");
  const std::string_view way = argv[1];
  const std::filesystem::path file = argv[2];
  const Clock::time_point start = Clock::now();
  if (way == "open") {
    const absl::StatusOr<kiln::Record> record = kiln::ReadRecord(file);
    return record.ok() ? Report(start) : Fail(record.status().message());
  }

  std::ifstream stream(file, std::ios::binary);
  if (way == "scan") {
    std::vector<char> buffer(256 << 10);
    while (stream.read(buffer.data(), std::ssize(buffer))) continue;
    return stream.eof() ? Report(start) : Fail("cannot read the file");
  }
  const size_t size = std::filesystem::file_size(file);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return Fail("out of memory");
  madvise(memory, size, MADV_HUGEPAGE);  // As Kiln does.
  return stream.read(static_cast<char*>(memory), size) ? Report(start)
                                                       : Fail("cannot read the file");
}
