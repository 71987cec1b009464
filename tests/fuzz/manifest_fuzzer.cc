// Fuzzes all that loading does with a manifest: parsing, binding, the passes, packing, warming and
// running its example.
//
// Each input is written as the manifest of the folder KILN_FUZZ_MODEL, which holds the files that
// the seeds name (see manifest_seeds.py).

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "core/errors/quote.h"
#include "core/model/model.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/store/directory.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace kiln {
namespace {

absl::Status Load(std::string_view text) {
  static const char* const folder = std::getenv("KILN_FUZZ_MODEL");
  QCHECK(folder != nullptr) << "KILN_FUZZ_MODEL is not set: run this through ./dev fuzz";
  const std::filesystem::path file = std::filesystem::path(folder) / kManifestName;
  // A file system may flush a file that is truncated and written again.
  std::filesystem::remove(file);
  QCHECK(std::ofstream(file) << text << std::flush) << "cannot write " << file;

  static BufferPool buffers(0);
  static PrimitiveCache primitives(32 << 20);
  Context context{buffers, primitives};
  // As --max-run-time does, so that a timeout shows only work that cannot be stopped.
  context.proceed = [end = std::chrono::steady_clock::now() + std::chrono::seconds(2)] {
    return std::chrono::steady_clock::now() < end ? absl::OkStatus()
                                                  : absl::DeadlineExceededError("too long");
  };
  const LoadOptions options{.op_limits = {.normalized_length = 4096},
                            .record_limits = {.bytes = 4 << 20},
                            .strict = text.ends_with(' ')};
  return Model::Load(folder, options, context).status();
}

}  // namespace
}  // namespace kiln

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status = kiln::Load({reinterpret_cast<const char*>(data), size});
  if (absl::IsInternal(status) || kiln::Printable(status.message()) != status.message()) {
    std::cerr << status << '\n';
    std::abort();
  }
  return 0;
}

// Nearly every change to the bytes ends in a syntax error, so half of the changes swap a number for
// one at the edge of some range.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  constexpr std::string_view kNumbers[] = {"-2",
                                           "-1",
                                           "0",
                                           "1",
                                           "2",
                                           "3",
                                           "6",
                                           "8",
                                           "17",
                                           "65536",
                                           "2147483647",
                                           "4294967296",
                                           "nan",
                                           "1e-45",
                                           "-3e38",
                                           "3e38",
                                           "inf",
                                           "4611686018427387904",
                                           "9223372036854775807",
                                           "-9223372036854775808"};
  std::minstd_rand random(seed);
  std::string text(reinterpret_cast<const char*>(data), size);
  const size_t digit = text.find_first_of("0123456789", random() % (size + 1));
  if (digit == std::string::npos || random() % 2 == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  constexpr std::string_view kOfANumber = "0123456789-e";
  const size_t start = text.find_last_not_of(kOfANumber, digit) + 1;
  text.replace(start, text.find_first_not_of(kOfANumber, digit) - start,
               kNumbers[random() % std::size(kNumbers)]);
  return text.copy(reinterpret_cast<char*>(data), max_size);
}
