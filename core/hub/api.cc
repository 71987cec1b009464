#include "core/hub/api.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "core/errors/quote.h"

namespace kiln::hub {
namespace {

constexpr int kMostRedirects = 10;
constexpr int kMostTries = 5;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(250);
constexpr absl::Duration kLongestRetryAfter = absl::Minutes(1);
constexpr size_t kMostReplyBytes = 16 << 20;
// The Hub puts 1,000 files on a page.
constexpr int kMostPages = 200;

bool IsRedirect(int status) {
  return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

// A reply may not lead from TLS to plain text.
absl::StatusOr<Url> Onward(const Url& from, std::string_view reference) {
  absl::StatusOr<Url> to = from.Resolve(reference);
  if (to.ok() && (to->tls || !from.tls)) return to;
  return absl::FailedPreconditionError(
      absl::StrCat(from.Origin(), " leads on to ",
                   to.ok() ? to->Origin() + ", which is not https" : "a URL that is not valid"));
}

// Where the header `<URL>; rel="next"` leads, if there is one.
std::optional<std::string> NextPage(const Reply& reply) {
  const std::string header = reply.Header("link");
  for (const std::string_view link : absl::StrSplit(header, '<')) {
    const auto [url, parameters] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(link, '>'));
    if (absl::StrContains(parameters, "rel=\"next\"") ||
        absl::StrContains(parameters, "rel=next")) {
      // The cursor is base64, and has been percent-decoded.
      return absl::StrReplaceAll(url, {{"+", "%2B"}});
    }
  }
  return std::nullopt;
}

}  // namespace

Url Api::UrlOf(std::string_view target) const {
  Url url = settings_.endpoint;
  url.target += target;
  return url;
}

absl::Status Api::Gated() const {
  return absl::PermissionDeniedError(
      absl::StrCat("it is gated; ask for access at ", settings_.endpoint.Origin(),
                   settings_.endpoint.target, "/", id_.model,
                   settings_.token.empty() ? ", and set HF_TOKEN to a token of that account"
                                           : ", with the account whose token is in use"));
}

absl::Status Api::Explain(const Url& url, const Reply& reply) const {
  std::string said = reply.Header("x-error-message");
  if (said.empty() && !absl::StrContains(reply.Header("content-type"), "ml")) said = reply.text;
  if (!settings_.token.empty()) absl::StrReplaceAll({{settings_.token, "..."}}, &said);
  absl::StripAsciiWhitespace(&said);
  const std::string answer =
      absl::StrCat(url.Origin(), " answers ", reply.status, said.empty() ? "" : " " + Quoted(said));
  if (reply.status == 408 || reply.status == 429 || reply.status >= 500) {
    return absl::UnavailableError(answer);
  }
  const std::string code = reply.Header("x-error-code");
  if (code == "GatedRepo") return Gated();
  if (code == "RevisionNotFound") {
    return absl::NotFoundError(absl::StrCat("it has no revision ", Quoted(id_.revision),
                                            "; give a branch, a tag or a commit after the @"));
  }
  const bool about_model = url.Origin() == settings_.endpoint.Origin() && code != "EntryNotFound";
  if (about_model && (reply.status == 401 || reply.status == 403 || reply.status == 404)) {
    // To a stranger, a private model and a missing one look alike.
    return absl::NotFoundError(
        absl::StrCat(answer, ": there is no such model, or it is private; check the id, ",
                     settings_.token.empty() ? "or set HF_TOKEN"
                                             : "and that the token is valid and may read it"));
  }
  return absl::FailedPreconditionError(answer);
}

absl::StatusOr<Reply> Api::Follow(Url& url, const Headers& headers, Attempt& attempt,
                                  BodySink take) const {
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    Headers sent = headers;
    sent["User-Agent"] = "kiln/" KILN_VERSION;
    sent["Accept-Encoding"] = "identity";
    sent["Connection"] = "close";
    if (!settings_.token.empty() && url.Origin() == settings_.endpoint.Origin()) {
      sent["Authorization"] = "Bearer " + settings_.token;
    }
    ABSL_ASSIGN_OR_RETURN(Reply reply,
                          HttpGet(settings_.network, url, sent, attempt.proceed, take));
    if (reply.succeeded()) return reply;
    if (!IsRedirect(reply.status) || reply.Header("location").empty()) {
      if (int seconds = 0; absl::SimpleAtoi(reply.Header("retry-after"), &seconds)) {
        attempt.retry_after = std::min(absl::Seconds(seconds), kLongestRetryAfter);
      }
      return Explain(url, reply);
    }
    ABSL_ASSIGN_OR_RETURN(url, Onward(url, reply.Header("location")));
  }
  return absl::FailedPreconditionError(
      absl::StrCat(url.Origin(), " redirects more than ", kMostRedirects, " times"));
}

absl::StatusOr<Reply> Api::Read(Url& url, Attempt& attempt, std::string& body) const {
  return Follow(url, {}, attempt, [&](const Reply& /*reply*/, std::string_view piece) {
    body += piece;
    if (body.size() <= kMostReplyBytes) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat("the Hub's reply has more than ", kMostReplyBytes, " bytes"));
  });
}

absl::Status Api::Retry(absl::FunctionRef<absl::Status(Attempt&)> run) const {
  for (int failures = 0;;) {
    Attempt attempt{observer_.proceed};
    absl::Status status = run(attempt);
    ABSL_RETURN_IF_ERROR(observer_.proceed());
    failures = attempt.advanced ? 1 : failures + 1;
    if (!absl::IsUnavailable(status) || failures == kMostTries) return status;
    const absl::Duration wait =
        std::max(attempt.retry_after, kFirstBackoff * (1 << (failures - 1)));
    observer_.warn(absl::StrCat(status.message(), "; trying again in ", wait));
    ABSL_RETURN_IF_ERROR(Pause(wait, observer_));
  }
}

absl::Status Api::ReadCommit(Attempt& attempt, std::string& commit) const {
  Url url =
      UrlOf(absl::StrCat("/api/models/", id_.model, "/revision/", PercentEncode(id_.revision)));
  std::string body;
  ABSL_RETURN_IF_ERROR(Read(url, attempt, body).status());
  ABSL_ASSIGN_OR_RETURN(commit, ParseRevision(body));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Api::Commit() const {
  std::string commit;
  ABSL_RETURN_IF_ERROR(Retry([&](Attempt& attempt) { return ReadCommit(attempt, commit); }));
  return commit;
}

absl::StatusOr<std::string> Api::CommitWithin(absl::Duration patience) const {
  const auto in_time = [&, deadline = absl::Now() + patience] {
    if (absl::Now() < deadline) return observer_.proceed();
    return absl::DeadlineExceededError(
        absl::StrCat(settings_.endpoint.Origin(), " did not answer within ", patience));
  };
  Attempt attempt{in_time};
  std::string commit;
  ABSL_RETURN_IF_ERROR(ReadCommit(attempt, commit));
  return commit;
}

absl::StatusOr<Listing> Api::List(const std::string& commit) const {
  Listing listing;
  std::optional<Url> page =
      UrlOf(absl::StrCat("/api/models/", id_.model, "/tree/", commit, "?recursive=true"));
  const auto read_page = [&](Attempt& attempt) -> absl::Status {
    Url url = *page;
    std::string body;
    ABSL_ASSIGN_OR_RETURN(const Reply reply, Read(url, attempt, body));
    const absl::Status added = AddPage(body, listing);
    if (!added.ok()) return absl::IsPermissionDenied(added) ? Gated() : added;
    page.reset();
    if (const std::optional<std::string> next = NextPage(reply)) {
      ABSL_ASSIGN_OR_RETURN(page, Onward(url, *next));
    }
    return absl::OkStatus();
  };
  for (int pages = 0; pages < kMostPages; ++pages) {
    ABSL_RETURN_IF_ERROR(Retry(read_page));
    if (!page) return listing;
  }
  return absl::DataLossError(
      absl::StrCat("the Hub's list of files has more than ", kMostPages, " pages"));
}

absl::Status Api::Download(const std::string& commit, const std::string& path, PartialBlob& blob,
                           absl::FunctionRef<void()> advanced) const {
  uint64_t furthest = blob.size();
  return Retry([&](Attempt& attempt) -> absl::Status {
    // From the Hub each time, since the URL that it redirects to expires.
    Url url =
        UrlOf(absl::StrCat("/", id_.model, "/resolve/", commit, "/", PercentEncode(path, "/")));
    Headers headers;
    if (blob.size() > 0) headers["Range"] = absl::StrCat("bytes=", blob.size(), "-");
    bool first = true;
    const auto take = [&](const Reply& reply, std::string_view piece) -> absl::Status {
      // A server may ignore the range, and send all.
      if (std::exchange(first, false) && reply.status == 200) {
        ABSL_RETURN_IF_ERROR(blob.Discard());
      }
      ABSL_RETURN_IF_ERROR(blob.Append(piece));
      advanced();
      return absl::OkStatus();
    };
    absl::Status status = Follow(url, headers, attempt, take).status();
    attempt.advanced = blob.size() > furthest;
    furthest = std::max(furthest, blob.size());
    if (blob.missing() == 0) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(status);
    return absl::UnavailableError(
        absl::StrCat("the reply of ", url.Origin(), " ended ", blob.missing(), " bytes early"));
  });
}

}  // namespace kiln::hub
