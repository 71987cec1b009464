// Sends one request over and over to a server on this machine.
//
//   bench_load REQUEST REPLY PORT
//     Bare TCP, one message at a time.
//   bench_load REQUEST REPLY PORT METHOD CALLERS CONNECTIONS PERIOD DEADLINE
//     Unary gRPC calls. Each caller starts one when its last has ended, but at most one a PERIOD.
//     Times are in seconds, and a DEADLINE of 0 is none.
//
// The file REQUEST holds the serialized request. The first reply is written to the file REPLY for
// the caller to check, and every later one must equal it. For each number of seconds on standard
// input, it keeps the server busy for that long, waits for the calls in flight, and prints how many
// ended with each status code, from 0 up.

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/bench/connection.h"

namespace kiln::bench {
namespace {

// The only clock that gRPC takes deadlines on.
using Clock = std::chrono::system_clock;
using Counts = std::array<int, grpc::UNAUTHENTICATED + 1>;

Clock::duration Seconds(double seconds) {
  return std::chrono::round<Clock::duration>(std::chrono::duration<double>(seconds));
}

// Keeps the first reply, and throws if another differs from it.
class Replies {
 public:
  explicit Replies(std::string path) : path_(std::move(path)) {}

  void Check(const std::vector<std::string_view>& pieces) {
    if (first_.empty()) {
      for (const std::string_view piece : pieces) first_ += piece;
      std::ofstream(path_, std::ios::binary) << first_;
    }
    std::string_view rest = first_;
    for (const std::string_view piece : pieces) {
      if (!rest.starts_with(piece)) throw std::runtime_error("a reply differs from the first");
      rest.remove_prefix(piece.size());
    }
    if (!rest.empty()) throw std::runtime_error("a reply is shorter than the first");
  }

 private:
  std::string path_;
  std::string first_;
};

class TcpLoad {
 public:
  TcpLoad(std::string request, uint16_t port)
      : request_(std::move(request)), connection_(Connection::To(port)) {}

  Counts RunUntil(Clock::time_point end, Replies& replies) {
    Counts counts = {};
    for (; Clock::now() < end; ++counts[grpc::OK]) {
      connection_.Send(request_);
      if (!connection_.Receive(reply_)) throw std::runtime_error("the server hung up");
      replies.Check({reply_});
    }
    return counts;
  }

 private:
  std::string request_;
  std::string reply_ = std::string(request_.size(), '\0');
  Connection connection_;
};

// It neither serializes nor parses, so it loads every server alike and leaves them the CPU.
class GrpcLoad {
 public:
  struct Options {
    std::string method;
    int callers;
    int connections;
    Clock::duration period;
    Clock::duration deadline;
  };

  GrpcLoad(const std::string& request, uint16_t port, Options options)
      : request_(request), options_(std::move(options)), calls_(options_.callers) {
    for (int i = 0; i < options_.connections; ++i) stubs_.emplace_back(Connect(port));
  }

  Counts RunUntil(Clock::time_point end, Replies& replies) {
    std::multimap<Clock::time_point, size_t> due;
    for (int caller = 0; caller < options_.callers; ++caller) {
      due.emplace(Clock::now() + options_.period * caller / options_.callers, caller);
    }
    Counts counts = {};
    for (int in_flight = 0; in_flight > 0 || !due.empty();) {
      if (!due.empty() && due.begin()->first <= Clock::now()) {
        Start(due.extract(due.begin()).mapped());
        ++in_flight;
      } else if (const Call* call =
                     Next(due.empty() ? Clock::time_point::max() : due.begin()->first)) {
        --in_flight;
        ++counts.at(call->status.error_code());
        if (call->status.ok()) Check(call->reply, replies);
        const Clock::time_point next = std::max(Clock::now(), call->started + options_.period);
        if (next < end) due.emplace(next, call->caller);
        calls_[call->caller] = nullptr;
      }
    }
    return counts;
  }

 private:
  struct Call {
    size_t caller = 0;
    Clock::time_point started = Clock::now();
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  static std::shared_ptr<grpc::Channel> Connect(uint16_t port) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // Otherwise all the channels would share one connection.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    return grpc::CreateCustomChannel("ipv4:127.0.0.1:" + std::to_string(port),
                                     grpc::InsecureChannelCredentials(), arguments);
  }

  void Start(size_t caller) {
    Call& call = *(calls_[caller] = std::make_unique<Call>());
    call.caller = caller;
    if (options_.deadline > Clock::duration::zero()) {
      call.context.set_deadline(call.started + options_.deadline);
    }
    call.reader = stubs_[caller % stubs_.size()].PrepareUnaryCall(
        &call.context, options_.method, grpc::ByteBuffer(&request_, 1), &queue_);
    call.reader->StartCall();
    call.reader->Finish(&call.reply, &call.status, &call);
  }

  // The next call to end, or null if none has by `limit`.
  const Call* Next(Clock::time_point limit) {
    void* tag = nullptr;
    bool ok = false;
    const bool ended = queue_.AsyncNext(&tag, &ok, limit) == grpc::CompletionQueue::GOT_EVENT;
    return ended ? static_cast<const Call*>(tag) : nullptr;
  }

  static void Check(const grpc::ByteBuffer& reply, Replies& replies) {
    std::vector<grpc::Slice> slices;
    if (!reply.Dump(&slices).ok()) throw std::runtime_error("a call succeeded without a reply");
    std::vector<std::string_view> pieces;
    pieces.reserve(slices.size());
    for (const grpc::Slice& slice : slices) {
      pieces.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
    replies.Check(pieces);
  }

  grpc::Slice request_;
  Options options_;
  std::vector<grpc::GenericStub> stubs_;
  grpc::CompletionQueue queue_;
  std::vector<std::unique_ptr<Call>> calls_;
};

// Exits rather than throws, because unwinding would destroy calls that are still in flight.
void Drive(auto load, Replies replies) {
  try {
    // Reading flushes the previous answer, since std::cin is tied to std::cout.
    for (double seconds = 0; std::cin >> seconds;) {
      for (const int count : load.RunUntil(Clock::now() + Seconds(seconds), replies)) {
        std::cout << count << ' ';
      }
      std::cout << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << "bench_load: " << error.what() << '\n';
    std::_Exit(1);
  }
}

std::string ReadFile(const std::filesystem::path& path) {
  std::string content(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(content.data(), std::ssize(content));
  return content;
}

}  // namespace
}  // namespace kiln::bench

int main(int argc, char** argv) try {
  using kiln::bench::Drive;
  using kiln::bench::Seconds;
  if (argc != 4 && argc != 9) {
    throw std::runtime_error(
        "expected REQUEST REPLY PORT [METHOD CALLERS CONNECTIONS PERIOD DEADLINE]");
  }
  // Otherwise its own page faults would make it slower than the server that it loads.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  const std::string request = kiln::bench::ReadFile(argv[1]);
  const kiln::bench::Replies replies(argv[2]);
  const auto port = static_cast<uint16_t>(std::stoi(argv[3]));
  if (argc == 4) {
    Drive(kiln::bench::TcpLoad(request, port), replies);
  } else {
    Drive(kiln::bench::GrpcLoad(request, port,
                                {argv[4], std::stoi(argv[5]), std::stoi(argv[6]),
                                 Seconds(std::stod(argv[7])), Seconds(std::stod(argv[8]))}),
          replies);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "bench_load: " << error.what() << '\n';
  return 1;
}
