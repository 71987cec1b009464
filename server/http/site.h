// What the connections of an HTTP listener share.

#pragma once

#include <atomic>
#include <boost/asio/basic_stream_socket.hpp>
#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/thread_pool.hpp>
#include <chrono>
#include <cstddef>
#include <span>

#include "server/call/state.h"
#include "server/http/router.h"
#include "server/http/tls.h"

namespace kiln {

// An event loop has one thread, so what runs only on it needs no lock.
using LoopExecutor = boost::asio::io_context::executor_type;
// TCP or unix.
using HttpSocket =
    boost::asio::basic_stream_socket<boost::asio::generic::stream_protocol, LoopExecutor>;
using LoopTimer = boost::asio::basic_waitable_timer<
    std::chrono::steady_clock, boost::asio::wait_traits<std::chrono::steady_clock>, LoopExecutor>;

// Thread-safe.
struct HttpSite {
  HttpSite(ServerState& shared, std::span<const HttpRoute> routes, size_t threads)
      : state(shared), router(routes), tls(shared.settings), decoders(threads) {}

  ServerState& state;
  const HttpRouter router;
  HttpTls tls;
  // Whether it listens only on loopback. Set before any connection is accepted.
  bool loopback = false;
  // Once set, each reply ends its connection.
  std::atomic<bool> winding_down = false;
  // Decodes the large bodies, which would hold up the other connections of a loop.
  boost::asio::thread_pool decoders;
};

}  // namespace kiln
