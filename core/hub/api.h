// The Hub's HTTP API, for one model.

#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/hub/blob.h"
#include "core/hub/http.h"
#include "core/hub/id.h"
#include "core/hub/listing.h"
#include "core/hub/progress.h"
#include "core/hub/settings.h"

namespace kiln::hub {

// It follows redirects, and tries again after a fault that may pass. An error says what to do, and
// never holds the token. Its arguments must outlive it. Thread-safe.
class Api {
 public:
  Api(const Settings& settings, const Id& id, const Observer& observer)
      : settings_(settings), id_(id), observer_(observer) {}

  // The commit that the id's revision is now.
  absl::StatusOr<std::string> Commit() const;
  // The same, with one try of at most `patience`.
  absl::StatusOr<std::string> CommitWithin(absl::Duration patience) const;

  absl::StatusOr<Listing> List(const std::string& commit) const;

  // Appends the bytes that `blob` lacks, and calls `advanced` as they come.
  absl::Status Download(const std::string& commit, const std::string& path, PartialBlob& blob,
                        absl::FunctionRef<void()> advanced) const;

 private:
  // One try at a request.
  struct Attempt {
    absl::FunctionRef<absl::Status()> proceed;
    // How long the Hub asks to be left alone.
    absl::Duration retry_after;
    // Whether it brought a download further, so that its failure does not count.
    bool advanced = false;
  };

  Url UrlOf(std::string_view target) const;
  // `url` is left at the end of the redirects.
  absl::StatusOr<Reply> Follow(Url& url, const Headers& headers, Attempt& attempt,
                               BodySink take) const;
  absl::StatusOr<Reply> Read(Url& url, Attempt& attempt, std::string& body) const;
  absl::Status ReadCommit(Attempt& attempt, std::string& commit) const;
  absl::Status Retry(absl::FunctionRef<absl::Status(Attempt&)> run) const;
  absl::Status Explain(const Url& url, const Reply& reply) const;
  absl::Status Gated() const;

  const Settings& settings_;
  const Id& id_;
  const Observer& observer_;
};

}  // namespace kiln::hub
