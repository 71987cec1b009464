#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "core/ops/dnnl/primitive.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/lru_cache.h"

namespace kiln {
namespace {

TEST(LruCacheTest, FirstValueForAKeyWins) {
  LruCache<int, int> cache(10);
  cache.Insert(1, std::make_shared<int>(100), 4);
  EXPECT_EQ(*cache.Insert(1, std::make_shared<int>(200), 5), 100);
  EXPECT_EQ(cache.bytes(), 4);
}

TEST(LruCacheTest, ValueLargerThanTheCachePushesOutNothing) {
  LruCache<int, int> cache(10);
  cache.Insert(1, std::make_shared<int>(100), 10);
  EXPECT_EQ(*cache.Insert(2, std::make_shared<int>(200), 11), 200);
  EXPECT_NE(cache.Find(1), nullptr);
  EXPECT_EQ(cache.Find(2), nullptr);
}

TEST(LruCacheTest, EvictedValuesAreDestroyedOutsideTheLock) {
  LruCache<int, int> cache(10);
  std::vector<size_t> seen;
  const int value = 0;
  const auto look = [&](const int* /*unused*/) { seen.push_back(cache.bytes()); };
  cache.Insert(1, {&value, look}, 6);
  cache.Insert(2, {&value, look}, 7);
  cache.EraseIf([](int) { return true; });
  EXPECT_EQ(seen, (std::vector<size_t>{7, 0}));
}

TEST(LruCacheTest, RandomOperationsMatchAPlainList) {
  constexpr size_t kCapacity = 60;
  LruCache<int, int> cache(kCapacity);
  // The latest used first. A key is also its value and its charge.
  std::vector<int> list;
  const auto charged = [&] {
    size_t bytes = 0;
    for (const int key : list) bytes += key;
    return bytes;
  };
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const int key = static_cast<int>(random() % 20);
    if (random() % 50 == 0) {
      const auto unwanted = [&](int other) { return other % 3 == key % 3; };
      cache.EraseIf(unwanted);
      std::erase_if(list, unwanted);
    } else {
      const bool listed = std::erase(list, key) > 0;
      const auto found = cache.Find(key);
      ASSERT_EQ(found == nullptr ? -1 : *found, listed ? key : -1) << "step " << step;
      if (!listed) cache.Insert(key, std::make_shared<int>(key), key);
      list.insert(list.begin(), key);
      while (charged() > kCapacity) list.pop_back();
    }
    ASSERT_EQ(cache.bytes(), charged()) << "step " << step;
  }
}

TEST(PrimitiveCacheTest, CompilesAgainOnlyWhatItsBytesPushedOut) {
  PrimitiveCache cache(250);
  std::vector<int64_t> compiled;
  for (const int64_t size : {8, 16, 8, 32, 8, 16}) {
    cache.Get({"relu", {size}}, [&] {
      compiled.push_back(size);
      const dnnl::memory::desc data({size}, DnnlType(DType::kFp32), dnnl::memory::format_tag::a);
      return Primitive(dnnl::eltwise_forward::primitive_desc(
                           CpuEngine(), dnnl::prop_kind::forward_inference,
                           dnnl::algorithm::eltwise_relu, data, data, 0.0F, SharedAttributes()),
                       100);
    });
  }
  EXPECT_EQ(compiled, (std::vector<int64_t>{8, 16, 32, 16}));
  EXPECT_EQ(cache.bytes(), 200);
  EXPECT_EQ(dnnl::get_primitive_cache_capacity(), 0) << "oneDNN's own would keep them all";
}

}  // namespace
}  // namespace kiln
