// Fuzzes the reader that the program is named after, and the writers on whatever it accepts.

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "core/record/formats/detect.h"
#include "tests/fuzz/round_trip.h"

namespace {

std::string_view FuzzerFor(std::string_view content) {
  constexpr std::string_view kByFormat[] = {"fuzz_msgpack", "fuzz_json", "fuzz_bincode",
                                            "fuzz_burnpack", "fuzz_safetensors"};
  if (kiln::IsGzip(content)) return "fuzz_gzip";
  const absl::StatusOr<kiln::RecordFormat> format = kiln::DetectFormat(content);
  return format.ok() ? kByFormat[static_cast<int>(*format)] : "";
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr int kKeepOutOfCorpus = -1;
  const std::string_view content(reinterpret_cast<const char*>(data), size);
  if (FuzzerFor(content) != program_invocation_short_name) return kKeepOutOfCorpus;
  const absl::Status status = kiln::test::CheckContent(content, {.bytes = 1 << 20});
  if (!status.ok()) {
    std::cerr << status << '\n';
    std::abort();
  }
  return 0;
}
