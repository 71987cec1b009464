// The listener, and the endpoints that it makes.

#include "server/grpc/io/socket_listener.h"

#include <grpc/event_engine/slice_buffer.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"

namespace kiln::test {
namespace {

using grpc_events::EventEngine;

class UncountedAllocator final : public grpc_events::internal::MemoryAllocatorImpl {
  size_t Reserve(grpc_events::MemoryRequest request) override { return request.max(); }
  grpc_slice MakeSlice(grpc_events::MemoryRequest request) override {
    return grpc_slice_malloc_large(request.max());
  }
  void Release(size_t /*bytes*/) override {}
  void Shutdown() override {}
};

class UncountedAllocators final : public grpc_events::MemoryAllocatorFactory {
  grpc_events::MemoryAllocator CreateMemoryAllocator(std::string_view /*name*/) override {
    return grpc_events::MemoryAllocator(std::make_shared<UncountedAllocator>());
  }
};

std::string RandomBytes(size_t count) {
  std::minstd_rand random(count);
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// A connection from `client`, which blocks, to `endpoint`.
class SocketListenerTest : public testing::Test {
 protected:
  void SetUp() override {
    listener = MakeSocketListener(
        *loop, *timers,
        [this](auto made, auto /*allocator*/) { accepted.set_value(std::move(made)); },
        [this](const absl::Status& /*status*/) { shut_down.Notify(); },
        std::make_unique<UncountedAllocators>());
    address.sin_port = htons(*listener->Bind({generic, sizeof(address)}));
    ASSERT_TRUE(listener->Start().ok());
    ASSERT_EQ(connect(client, generic, sizeof(address)), 0);
    endpoint = accepted.get_future().get();
  }

  void TearDown() override {
    close(client);
    endpoint = nullptr;
    listener = nullptr;
    shut_down.WaitForNotification();
  }

  static auto Keeping(std::promise<absl::Status> promise) {
    return [kept = std::move(promise)](absl::Status status) mutable {
      kept.set_value(std::move(status));
    };
  }

  std::future<absl::Status> Read() {
    std::promise<absl::Status> ended;
    std::future<absl::Status> status = ended.get_future();
    EXPECT_FALSE(endpoint->Read(Keeping(std::move(ended)), &incoming, {}));
    return status;
  }

  // In pieces of 1,000 bytes.
  std::future<absl::Status> Write(std::string_view bytes) {
    for (size_t start = 0; start < bytes.size(); start += 1000) {
      const std::string piece(bytes.substr(start, 1000));
      outgoing.AppendIndexed(grpc_events::Slice::FromCopiedString(piece));
    }
    const auto ended = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> status = ended->get_future();
    const auto end = [ended](absl::Status result) { ended->set_value(std::move(result)); };
    if (endpoint->Write(end, &outgoing, {})) end(absl::OkStatus());
    return status;
  }

  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const sockaddr* const generic = reinterpret_cast<const sockaddr*>(&address);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  grpc_events::SliceBuffer incoming;
  grpc_events::SliceBuffer outgoing;
  std::promise<std::unique_ptr<EventEngine::Endpoint>> accepted;
  absl::Notification shut_down;
  const std::shared_ptr<EventEngine> timers = grpc_events::CreateEventEngine();
  const std::unique_ptr<EventLoop> loop = *EventLoop::Start(/*cpus=*/2);
  std::unique_ptr<EventEngine::Listener> listener;
  std::unique_ptr<EventEngine::Endpoint> endpoint;
};

// More than the two sockets' buffers hold.
constexpr size_t kFloodBytes = 16 << 20;

TEST_F(SocketListenerTest, EveryByteIsReadBeforeTheEnd) {
  const std::string sent = RandomBytes(3'000'001);
  const std::jthread sender([&] {
    EXPECT_EQ(write(client, sent.data(), sent.size()), sent.size());
    shutdown(client, SHUT_WR);
  });
  std::string received;
  while (Read().get().ok()) {
    EXPECT_GT(incoming.Length(), 0);
    for (size_t i = 0; i < incoming.Count(); ++i) received += incoming[i].as_string_view();
  }
  EXPECT_EQ(incoming.Length(), 0);
  EXPECT_TRUE(received == sent);
}

TEST_F(SocketListenerTest, EveryByteIsWrittenFromATaskOrAnotherThread) {
  for (const size_t size : {size_t{1}, size_t{60'001}, kFloodBytes}) {
    const std::string sent = RandomBytes(size);
    for (const bool in_task : {false, true}) {
      std::packaged_task<std::future<absl::Status>()> start([&] { return Write(sent); });
      auto started = start.get_future();
      in_task ? loop->Post(std::move(start)) : start();
      std::future<absl::Status> written = started.get();
      std::string received(size, '\0');
      ASSERT_EQ(recv(client, received.data(), size, MSG_WAITALL), size);
      EXPECT_TRUE(written.get().ok());
      EXPECT_TRUE(received == sent);
    }
  }
}

TEST_F(SocketListenerTest, DestroyingAnEndpointFailsWhatWaits) {
  std::future<absl::Status> read = Read();
  std::future<absl::Status> written = Write(std::string(kFloodBytes, 'x'));
  endpoint = nullptr;
  EXPECT_FALSE(read.get().ok());
  EXPECT_FALSE(written.get().ok());
}

TEST_F(SocketListenerTest, PeerThatLeavesFailsAWrite) {
  std::future<absl::Status> written = Write(std::string(kFloodBytes, 'x'));
  // Closing a socket that has unread bytes resets the connection.
  dup2(STDERR_FILENO, client);
  EXPECT_FALSE(written.get().ok());
  EXPECT_FALSE(Read().get().ok());
}

TEST_F(SocketListenerTest, ConnectionOutlivesItsListener) {
  listener = nullptr;
  shut_down.WaitForNotification();
  ASSERT_EQ(write(client, "x", 1), 1);
  EXPECT_TRUE(Read().get().ok());
  EXPECT_EQ(incoming.Length(), 1);
}

}  // namespace
}  // namespace kiln::test
