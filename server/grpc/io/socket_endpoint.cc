#include "server/grpc/io/socket_endpoint.h"

#include <grpc/event_engine/slice.h>
#include <grpc/event_engine/slice_buffer.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/status/status.h"

namespace kiln {
namespace {

using grpc_events::EventEngine;
using grpc_events::SliceBuffer;
using OnTransferred = absl::AnyInvocable<void(absl::Status)>;

// Pieces of one size leave no holes in the heap.
constexpr size_t kPieceBytes = 64 << 10;
// Other connections get a turn after this many.
constexpr size_t kMostPiecesRead = 4;
constexpr size_t kMostPiecesWritten = 256;
// A larger write gains little by sharing a system call, and is best sent while it is in the cache.
constexpr size_t kMostDeferredBytes = 64 << 10;

absl::Status Broken(int error) {
  return absl::UnavailableError(std::system_category().message(error));
}

// What an endpoint shares with its tasks, which may outlive it. gRPC has at most one read and one
// write in progress, so neither needs a lock.
class SocketStream : public std::enable_shared_from_this<SocketStream> {
 public:
  SocketStream(EventLoop& loop, std::unique_ptr<EventLoop::Socket> socket,
               grpc_events::MemoryAllocator allocator, BeforeRead before_read)
      : loop_(loop),
        socket_(std::move(socket)),
        allocator_(std::move(allocator)),
        before_read_(std::move(before_read)) {}

  void Read(OnTransferred on_read, SliceBuffer& buffer) {
    buffer.Clear();
    on_read_ = std::move(on_read);
    incoming_ = &buffer;
    ScheduleRead();
  }

  // Returns true, and drops `on_written`, if all of `data` was sent at once.
  bool Write(OnTransferred on_written, SliceBuffer& data) {
    outgoing_ = &data;
    // gRPC gathers the replies that the loop's other tasks make meanwhile, and writes them as one.
    const bool defer = loop_.IsCurrent() && data.Length() <= kMostDeferredBytes;
    const std::optional<absl::Status> sent = defer ? std::nullopt : Send();
    if (sent && sent->ok()) return true;
    if (sent) {
      loop_.Post([on_written = std::move(on_written), sent]() mutable { on_written(*sent); });
      return false;
    }
    on_written_ = std::move(on_written);
    if (defer) {
      loop_.Post([self = shared_from_this()] { self->ContinueWrite(); });
    } else {
      AwaitRoom();
    }
    return false;
  }

  // A read fails from now on, and so does a write that would have to wait.
  void Close() {
    closed_ = true;
    socket_->Interrupt();
  }

 private:
  void ScheduleRead() {
    EventLoop::Task task = [self = shared_from_this()] { self->ContinueRead(); };
    if (more_to_read_) return loop_.Post(std::move(task));
    socket_->WhenReadable(std::move(task));
  }

  void ContinueRead() {
    const std::optional<absl::Status> status = closed_ ? Broken(ECONNABORTED) : Receive();
    if (!status) return ScheduleRead();
    std::exchange(on_read_, nullptr)(*status);
  }

  // Nothing if there is nothing to read yet.
  std::optional<absl::Status> Receive() {
    int available = 0;
    if (ioctl(socket_->fd(), FIONREAD, &available) != 0) return Broken(errno);
    // Only a read of at least a byte shows whether the connection has ended.
    const size_t wanted = std::clamp<size_t>(available, 1, kMostPiecesRead * kPieceBytes);
    if (before_read_) before_read_(wanted);
    std::array<iovec, kMostPiecesRead> pieces;
    size_t count = 0;
    for (size_t start = 0; start < wanted; start += kPieceBytes) {
      const grpc_slice piece = allocator_.MakeSlice(std::min(wanted - start, kPieceBytes));
      pieces[count++] = {piece.data.refcounted.bytes, piece.data.refcounted.length};
      incoming_->AppendIndexed(grpc_events::Slice(piece));
    }
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = count};
    const ssize_t received = recvmsg(socket_->fd(), &message, 0);
    const int error = errno;
    more_to_read_ = received > 0 && received < available;
    if (received > 0) {
      incoming_->RemoveLastNBytes(wanted - received);
      return absl::OkStatus();
    }
    incoming_->Clear();
    if (received == 0) return absl::UnavailableError("the peer closed the connection");
    return error == EAGAIN ? std::nullopt : std::optional(Broken(error));
  }

  void AwaitRoom() {
    socket_->WhenWritable([self = shared_from_this()] { self->ContinueWrite(); });
  }

  void ContinueWrite() {
    const std::optional<absl::Status> status = Send();
    if (!status) return AwaitRoom();
    std::exchange(on_written_, nullptr)(*status);
  }

  // Nothing if the rest must wait for room. It frees what it has sent.
  std::optional<absl::Status> Send() {
    SliceBuffer& data = *outgoing_;
    while (data.Length() > 0) {
      std::array<iovec, kMostPiecesWritten> pieces;
      const size_t count = std::min(data.Count(), pieces.size());
      for (size_t i = 0; i < count; ++i) {
        pieces[i] = {const_cast<uint8_t*>(data[i].data()), data[i].size()};
      }
      const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = count};
      const ssize_t sent = sendmsg(socket_->fd(), &message, MSG_NOSIGNAL);
      if (sent < 0) {
        if (errno == EAGAIN && !closed_) return std::nullopt;
        absl::Status status = Broken(errno);
        data.Clear();
        return status;
      }
      if (sent == data.Length()) break;
      SliceBuffer gone;
      data.MoveFirstNBytesIntoSliceBuffer(sent, gone);
    }
    data.Clear();
    return absl::OkStatus();
  }

  EventLoop& loop_;
  const std::unique_ptr<EventLoop::Socket> socket_;
  grpc_events::MemoryAllocator allocator_;
  const BeforeRead before_read_;
  std::atomic<bool> closed_ = false;

  OnTransferred on_read_;
  SliceBuffer* incoming_ = nullptr;
  // The socket reports new bytes, but not those that a read has left.
  bool more_to_read_ = false;

  OnTransferred on_written_;
  SliceBuffer* outgoing_ = nullptr;
};

class SocketEndpoint final : public EventEngine::Endpoint {
 public:
  SocketEndpoint(std::shared_ptr<SocketStream> stream, const EventEngine::ResolvedAddress& local,
                 const EventEngine::ResolvedAddress& peer)
      : stream_(std::move(stream)), local_(local), peer_(peer) {}
  ~SocketEndpoint() override { stream_->Close(); }

  bool Read(OnTransferred on_read, SliceBuffer* buffer, ReadArgs /*args*/) override {
    stream_->Read(std::move(on_read), *buffer);
    return false;
  }
  bool Write(OnTransferred on_writable, SliceBuffer* data, WriteArgs /*args*/) override {
    return stream_->Write(std::move(on_writable), *data);
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const std::shared_ptr<SocketStream> stream_;
  const EventEngine::ResolvedAddress local_;
  const EventEngine::ResolvedAddress peer_;
};

}  // namespace

std::unique_ptr<EventEngine::Endpoint> MakeSocketEndpoint(EventLoop& loop,
                                                          std::unique_ptr<EventLoop::Socket> socket,
                                                          const EventEngine::ResolvedAddress& local,
                                                          const EventEngine::ResolvedAddress& peer,
                                                          grpc_events::MemoryAllocator allocator,
                                                          BeforeRead before_read) {
  auto stream = std::make_shared<SocketStream>(loop, std::move(socket), std::move(allocator),
                                               std::move(before_read));
  return std::make_unique<SocketEndpoint>(std::move(stream), local, peer);
}

}  // namespace kiln
