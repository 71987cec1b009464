#include "core/ops/parallel.h"

#include <gtest/gtest.h>

#include <atomic>
#include <new>
#include <utility>
#include <vector>

namespace kiln {
namespace {

TEST(ParallelForTest, CoversEachUnitOnceInNoMoreRangesThanThreads) {
  for (const int threads : {1, 2, 3}) {
    for (const int64_t count : {0, 1, 2, 7, 100}) {
      std::vector<int> visits(count);
      std::atomic<int> ranges = 0;
      ParallelFor(threads, count, [&](int64_t begin, int64_t end) {
        EXPECT_LT(begin, end);
        ++ranges;
        for (; begin < end; ++begin) ++visits[begin];
      });
      EXPECT_EQ(visits, std::vector<int>(count, 1));
      EXPECT_LE(ranges, threads);
    }
  }
}

TEST(ParallelForTest, ExceptionOfAnotherThreadReachesTheCaller) {
  const auto fail_last = [](int64_t begin, int64_t /*end*/) {
    if (begin > 0) throw std::bad_alloc();
  };
  EXPECT_THROW(ParallelFor(2, 2, fail_last), std::bad_alloc);
}

TEST(ForEachBlockTest, RemainderComesInFallingPowersOfTwo) {
  using Blocks = std::vector<std::pair<int64_t, int64_t>>;
  Blocks blocks;
  ForEachBlock(10, 45, 12, [&](int64_t start, int64_t size) { blocks.emplace_back(start, size); });
  EXPECT_EQ(blocks, (Blocks{{10, 12}, {22, 12}, {34, 8}, {42, 2}, {44, 1}}));
}

}  // namespace
}  // namespace kiln
