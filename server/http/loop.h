// A thread, and the HTTP connections that it serves.

#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <cstddef>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/http/connection.h"
#include "server/http/site.h"

namespace kiln {

// Thread-safe. `site` must outlive it.
class HttpLoop {
 public:
  explicit HttpLoop(HttpSite& site);
  ~HttpLoop() { Stop(); }

  LoopExecutor executor() { return io_.get_executor(); }
  size_t connections() const { return count_; }

  // `socket` has this loop's executor.
  void Adopt(HttpSocket socket);

  // Closes a few connections that have been waiting for their callers for a while, if it has any.
  void MakeRoom();

  // Closes every connection, and waits for their calls to end.
  void Stop();

 private:
  // A copy, since closing a connection changes the set.
  std::vector<std::shared_ptr<HttpConnection>> List() const;
  void Sweep();

  HttpSite& site_;
  boost::asio::io_context io_{1};
  std::atomic<size_t> count_ = 0;

  // Only the loop's thread uses these.
  absl::flat_hash_set<std::shared_ptr<HttpConnection>> connections_;
  LoopTimer sweeper_{executor()};
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace kiln
