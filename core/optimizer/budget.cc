#include "core/optimizer/budget.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace kiln::train {

absl::Status Budget::CheckOutput(size_t bytes) const {
  if (bytes <= output_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the response would take ", bytes, " bytes, but --max-output-bytes is ", output_bytes));
}

void Budget::ForEachPiece(
    std::span<const int64_t> sizes,
    absl::FunctionRef<void(size_t item, int64_t begin, int64_t end, int threads)> work) const {
  size_t item = 0;
  int64_t begin = 0;
  while (item < sizes.size()) {
    compute([&](Context& context) {
      for (int64_t done = 0; item < sizes.size() && done < 2 * kPiece;) {
        const int64_t end = std::min(begin + kPiece, sizes[item]);
        work(item, begin, end, context.threads);
        done += end - begin;
        begin = end < sizes[item] ? end : 0;
        if (begin == 0) ++item;
      }
    });
  }
}

}  // namespace kiln::train
