#include "server/grpc/io/event_loop.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <latch>
#include <memory>
#include <semaphore>
#include <thread>
#include <vector>

namespace kiln::test {
namespace {

// A test that fails here waits for ever, since nothing is timed.
class EventLoopTest : public testing::Test {
 protected:
  // Returns the loop's end of a new connection, and sets `peer` to the other.
  std::unique_ptr<EventLoop::Socket> Connect() {
    std::array<int, 2> ends = {};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    peer = ends[1];
    return *loop->Watch(ends[0]);
  }

  void TearDown() override { close(peer); }

  int peer = -1;
  std::binary_semaphore read{0};
  std::binary_semaphore done{0};
  std::unique_ptr<EventLoop> loop = *EventLoop::Start(/*cpus=*/1);
};

TEST_F(EventLoopTest, EveryTaskRunsOnceWhoeverPostsIt) {
  std::atomic<int> runs = 0;
  const auto post = [&, &posted_to = *loop] {
    for (int i = 0; i < 1000; ++i) {
      posted_to.Post([&] { posted_to.Post([&] { runs += posted_to.IsCurrent() ? 1 : 0; }); });
    }
  };
  {
    std::vector<std::jthread> posters(3);
    for (std::jthread& poster : posters) poster = std::jthread(post);
  }
  EXPECT_FALSE(loop->IsCurrent());
  loop = nullptr;
  EXPECT_EQ(runs, 3000);
}

TEST_F(EventLoopTest, TasksThatBlockDoNotHoldUpTheOthers) {
  std::latch all_started(5);
  for (int i = 0; i < 4; ++i) loop->Post([&] { all_started.arrive_and_wait(); });
  all_started.arrive_and_wait();
  loop = nullptr;
}

TEST_F(EventLoopTest, TaskThatBlocksDoesNotHoldUpASocket) {
  const auto socket = Connect();
  for (const bool hands_over : {false, true}) {
    socket->WhenReadable([&] { read.release(); });
    loop->Post([&, hands_over] {
      if (hands_over) EventLoop::HandOver();
      EXPECT_EQ(write(peer, "x", 1), 1);
      read.acquire();
      done.release();
    });
    done.acquire();
  }
}

TEST_F(EventLoopTest, EndlessTasksDoNotHoldUpASocket) {
  const auto socket = Connect();
  std::atomic<bool> arrived = false;
  socket->WhenReadable([&] { arrived = true; });
  EventLoop::Task again = [&] { arrived ? done.release() : loop->Post([&] { again(); }); };
  loop->Post([&] {
    EXPECT_EQ(write(peer, "x", 1), 1);
    again();
  });
  done.acquire();
}

TEST_F(EventLoopTest, EndOfAConnectionEndsEveryLaterWait) {
  const auto socket = Connect();
  shutdown(peer, SHUT_WR);
  for (int i = 0; i < 3; ++i) {
    socket->WhenReadable([&] { done.release(); });
    done.acquire();
  }
}

TEST_F(EventLoopTest, InterruptEndsThisWaitAndTheNext) {
  const auto socket = Connect();
  socket->WhenReadable([&] { done.release(); });
  EXPECT_FALSE(done.try_acquire());
  socket->Interrupt();
  done.acquire();
  socket->WhenReadable([&] { done.release(); });
  done.acquire();
}

}  // namespace
}  // namespace kiln::test
