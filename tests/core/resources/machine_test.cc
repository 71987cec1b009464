#include "core/resources/machine.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/resources/limits.h"
#include "tests/support/files.h"

namespace kiln::test {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void MountVersion2(std::string_view group) {
    root.Write("proc/self/cgroup", absl::StrCat("0::", group, "\n"));
    root.Write("proc/self/mountinfo",
               "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
               "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  void Set(std::string_view file, std::string_view value) {
    root.Write(absl::StrCat("sys/fs/cgroup/", file), absl::StrCat(value, "\n"));
  }

  // What is left of 8 CPUs and 9000 bytes.
  std::string Left() const {
    const Machine machine = WithinCgroup({.cpus = 8, .memory = 9000}, root.path());
    return absl::StrCat(machine.cpus, machine.throttled ? " throttled " : " ", machine.memory);
  }

  TemporaryFolder root;
};

TEST_F(CgroupTest, WithoutLimitsTheMachineIsWhole) {
  EXPECT_EQ(Left(), "8 9000");
  MountVersion2("/");
  Set("cpu.max", "max 100000");
  Set("memory.max", "max");
  EXPECT_EQ(Left(), "8 9000");
}

TEST_F(CgroupTest, QuotaIsWholeCpusFromOneToAllThereAre) {
  MountVersion2("/");
  Set("cpu.max", "290000 100000");
  EXPECT_EQ(Left(), "2 throttled 9000");
  Set("cpu.max", "10000 100000");
  EXPECT_EQ(Left(), "1 throttled 9000");
  Set("cpu.max", "6400000 100000");
  Set("memory.max", "1000000");
  EXPECT_EQ(Left(), "8 throttled 9000");
}

TEST_F(CgroupTest, TightestOfTheGroupsAboveCountsAndNoOther) {
  MountVersion2("/pod/own");
  Set("pod/cpu.max", "300000 100000");
  Set("pod/memory.max", "5000");
  Set("pod/own/cpu.max", "400000 100000");
  Set("pod/own/memory.max", "4000");
  Set("pod/other/memory.max", "1");
  EXPECT_EQ(Left(), "3 throttled 4000");
}

TEST_F(CgroupTest, Version1HasAHierarchyForEachController) {
  root.Write("proc/self/cgroup", "5:cpuset:/\n4:memory:/job:1\n3:cpu,cpuacct:/docker/id\n0::/\n");
  root.Write("proc/self/mountinfo",
             "37 36 0:33 /docker/id /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
             "38 36 0:34 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
             "39 36 0:35 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
             "40 36 0:36 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n");
  Set("cpu/cpu.cfs_period_us", "50000");
  Set("cpu/cpu.cfs_quota_us", "-1");
  Set("memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(Left(), "8 9000");
  Set("cpu/cpu.cfs_quota_us", "150000");
  Set("memory/job:1/memory.limit_in_bytes", "4000");
  EXPECT_EQ(Left(), "3 throttled 4000");
}

TEST(MachineTest, CpusFollowTheAffinityMask) {
  const std::jthread confined([] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(ThisMachine().cpus, 1);
  });
}

TEST(LimitsTest, DefaultsFollowTheMemoryLimit) {
  const Limits small(384 << 20);
  EXPECT_EQ(small.request_bytes, 48 << 20);
  EXPECT_EQ(small.output_bytes, 48 << 20);
  EXPECT_EQ(small.admitted_bytes, 128 << 20);
  EXPECT_EQ(Limits(size_t{64} << 30).request_bytes, 256 << 20);
}

}  // namespace
}  // namespace kiln::test
