#include "server/http/loop.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <chrono>
#include <utility>

namespace kiln {

HttpLoop::HttpLoop(HttpSite& site) : site_(site) {
  // Its timer also keeps the loop running while there are no connections.
  Sweep();
  thread_ = std::thread([this] { io_.run(); });
}

std::vector<std::shared_ptr<HttpConnection>> HttpLoop::List() const {
  return {connections_.begin(), connections_.end()};
}

// One timer for all, since to set one for each stage of each request would take system calls.
void HttpLoop::Sweep() {
  if (stopping_) return;
  const auto now = HttpConnection::Clock::now();
  for (const auto& connection : List()) connection->Sweep(now);
  sweeper_.expires_after(std::chrono::milliseconds(250));
  sweeper_.async_wait([this](boost::system::error_code /*error*/) { Sweep(); });
}

void HttpLoop::Adopt(HttpSocket socket) {
  ++count_;
  boost::asio::post(io_, [this, socket = std::move(socket)]() mutable {
    const auto forget = [this](HttpConnection& closed) {
      connections_.erase(&closed);
      --count_;
    };
    const auto connection = std::make_shared<HttpConnection>(site_, std::move(socket), forget);
    connections_.insert(connection);
    if (stopping_) return connection->Close();
    connection->Start();
  });
}

void HttpLoop::MakeRoom() {
  boost::asio::post(io_, [this] {
    // In a burst, a caller may take this long to send through no fault of its own.
    const auto since = HttpConnection::Clock::now() - std::chrono::seconds(1);
    std::vector<std::shared_ptr<HttpConnection>> waiting = List();
    const auto rank = [since](const auto& each) { return each->RankIfWaiting(since); };
    std::erase_if(waiting, [&](const auto& each) { return !rank(each); });
    std::ranges::sort(waiting, {}, rank);
    waiting.resize(std::min(waiting.size(), connections_.size() / 32 + 1));
    for (const auto& connection : waiting) connection->Close();
  });
}

void HttpLoop::Stop() {
  if (!thread_.joinable()) return;
  boost::asio::post(io_, [this] {
    stopping_ = true;
    sweeper_.cancel();
    for (const auto& connection : List()) connection->Close();
  });
  thread_.join();
}

}  // namespace kiln
