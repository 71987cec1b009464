#include "core/ops/parallel.h"

#include <algorithm>
#include <exception>

namespace kiln {

void ParallelFor(int threads, int64_t count,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> work) {
  const int parts = static_cast<int>(std::min<int64_t>(threads, count));
  if (parts <= 1) {
    if (count > 0) work(0, count);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel for num_threads(parts) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    try {
      work(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln
