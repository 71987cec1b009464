#include "core/tensor/tensor.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/errors/quote.h"
#include "core/tensor/buffer_pool.h"
#include "core/tensor/convert.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using ::testing::ElementsAre;

absl::StatusOr<size_t> BytesOf(const Shape& shape) {
  return TensorSpec{DType::kFp32, shape}.CheckedBytes();
}

uint16_t Bits(DType dtype, double value) {
  uint16_t bits = 0;
  StoreFloat(dtype, value, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

TEST(Spec, CountsBytes) {
  EXPECT_EQ(Must(BytesOf({})), 4);
  EXPECT_EQ(Must(BytesOf({2, 3})), 24);
  EXPECT_EQ(Must(BytesOf({0, 768})), 0);
}

TEST(Spec, RefusesNegativeAndOverflowingSizesEvenBesideAZero) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_THAT(BytesOf({2, -1}), IsInvalid("[2, -1]", "negative"));
  EXPECT_THAT(BytesOf({kHuge, kHuge}), IsInvalid("overflows"));
  EXPECT_THAT(BytesOf({0, kHuge, kHuge}), IsInvalid("overflows"));
}

TEST(Convert, RoundsTiesToEven) {
  EXPECT_EQ(Bits(DType::kFp16, 1 + 0x1p-11), 0x3c00);
  EXPECT_EQ(Bits(DType::kFp16, 1 + 0x3p-11), 0x3c02);
  EXPECT_EQ(Bits(DType::kBf16, 1 + 0x1p-8), 0x3f80);
  EXPECT_EQ(Bits(DType::kBf16, 1 + 0x3p-8), 0x3f82);
}

TEST(Convert, RoundsADoubleOnlyOnce) {
  EXPECT_EQ(Bits(DType::kFp16, 1 + 0x1p-11 + 0x1p-40), 0x3c01);
  EXPECT_EQ(Bits(DType::kBf16, 1 + 0x1p-8 + 0x1p-40), 0x3f81);
  EXPECT_EQ(Bits(DType::kBf16, 1 + 0x3p-8 - 0x1p-40), 0x3f81);
}

TEST(Convert, OverflowsToInfinityAndKeepsNan) {
  EXPECT_EQ(Bits(DType::kFp16, 65519.9), 0x7bff);
  EXPECT_EQ(Bits(DType::kFp16, 65520), 0x7c00);
  EXPECT_EQ(Bits(DType::kBf16, -1e300), 0xff80);
  EXPECT_GT(Bits(DType::kBf16, std::numeric_limits<double>::quiet_NaN()) & 0x7fff, 0x7f80);
}

TEST(Convert, AlignsATensorThatLiesInAFile) {
  const Buffer file = AllocateBuffer(5);
  const Buffer inside(file, file.get() + 1);
  StoreFloat(DType::kFp32, 2.5, inside.get());
  const Tensor aligned = Convert(Tensor({DType::kFp32, {1}}, inside), DType::kFp32);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned.bytes().data()) % 4, 0);
  EXPECT_THAT(aligned.values<float>(), ElementsAre(2.5f));
}

TEST(BufferPool, ReusesABufferForASimilarSize) {
  BufferPool pool(1 << 20);
  const std::byte* first = pool.Allocate(400'000).get();
  EXPECT_GE(pool.idle_bytes(), 400'000);
  const Buffer second = pool.Allocate(410'000);
  EXPECT_EQ(second.get(), first);
  EXPECT_EQ(pool.idle_bytes(), 0);
}

TEST(BufferPool, KeepsNoMoreThanItsBound) {
  BufferPool pool(1 << 20);
  std::vector<Buffer> buffers(10);
  for (Buffer& buffer : buffers) buffer = pool.Allocate(256 << 10);
  buffers.push_back(pool.Allocate(2 << 20));
  buffers.clear();
  EXPECT_EQ(pool.idle_bytes(), 1 << 20);
}

TEST(BufferPool, ABufferOutlivesItsPool) {
  const Buffer buffer = BufferPool(1 << 20).Allocate(100'000);
  buffer.get()[99'999] = std::byte{7};
  EXPECT_EQ(buffer.get()[99'999], std::byte{7});
}

TEST(Text, StaysOneLineOfUtf8) {
  EXPECT_EQ(Quoted("mod\xc3\xa8le\n\x1b[0m\xff!"), "\"mod\xc3\xa8le\\x0a\\x1b[0m\\xff!\"");
  EXPECT_LT(Quoted(std::string(100'000, 'a')).size(), 300);
}

}  // namespace
}  // namespace kiln::test
