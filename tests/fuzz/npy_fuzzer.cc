// Fuzzes the .npy reader. An array that it accepts must read the same once written again.

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "client/cli/values/npy.h"
#include "core/record/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::StatusOr<kiln::Tensor> array =
      kiln::ParseNpy({reinterpret_cast<const char*>(data), size});
  if (!array.ok() || array->dtype() == kiln::DType::kBf16) return 0;
  const absl::StatusOr<kiln::Tensor> again =
      kiln::ParseNpy(kiln::NpyHeader(array->spec()).append(kiln::ViewOf(*array)));
  if (!again.ok() || again->spec() != array->spec() ||
      kiln::ViewOf(*again) != kiln::ViewOf(*array)) {
    std::abort();
  }
  return 0;
}
