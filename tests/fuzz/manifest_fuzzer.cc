// Fuzzes all that loading does with a manifest: parsing, binding, planning, packing and warming.
// Run it from the root of the checkout, where its records are.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "core/errors/quote.h"
#include "core/graph/manifest.h"
#include "core/model/compiled_graph.h"
#include "core/model/warm_up.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/record/read.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace kiln {
namespace {

// Null unless `name` is one of a few.
const Record* RecordNamed(const std::string& name) {
  static const std::map<std::string, Record> records = [] {
    std::map<std::string, Record> all;
    for (const std::filesystem::path file :
         {"tests/data/burn/v0.13/zoo_half.mpk", "tests/data/burn/v0.21/zoo_full.bin",
          "tests/data/burn/v0.22/zoo.bpk",
          "deploy/models/quantized_batch_norm/1/model.safetensors"}) {
      all.emplace(file.filename(), ReadRecord(file).value());
    }
    return all;
  }();
  const auto found = records.find(name);
  return found == records.end() ? nullptr : &found->second;
}

absl::Status Load(std::string_view text) {
  static BufferPool buffers(0);
  static PrimitiveCache primitives(32 << 20);
  Context context{buffers, primitives};
  const LoadOptions options{.op_limits = {.normalized_length = 4096},
                            .record_limits = {.bytes = 1 << 20}};
  ABSL_ASSIGN_OR_RETURN(const v1::Manifest manifest, ParseManifest(text));
  ABSL_ASSIGN_OR_RETURN(
      const auto graph,
      CompiledGraph::Build(manifest, RecordNamed(manifest.record()), options, context));
  return WarmUp(*graph, options.op_limits, context);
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
