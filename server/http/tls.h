// The certificates that HTTP connections use.

#pragma once

#include <boost/asio/ssl/context.hpp>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/access/certificates.h"
#include "server/config/settings.h"

namespace kiln {

// Thread-safe, but only one thread at a time may refresh it.
class HttpTls {
 public:
  using Context = boost::asio::ssl::context;

  // `settings` must outlive it.
  explicit HttpTls(const Settings& settings) : settings_(settings) {}

  // Reads the files, for new connections to use. After a failure, the previous certificate stays in
  // use.
  absl::Status Refresh();

  // Null if the settings name no certificate. Otherwise Refresh() must have succeeded once.
  std::shared_ptr<Context> context() const;

 private:
  const Settings& settings_;
  Certificates current_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<Context> context_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
