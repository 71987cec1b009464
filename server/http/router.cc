#include "server/http/router.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

using Segments = std::span<const std::string_view>;

// Still percent-encoded.
struct PathVariables {
  std::string_view model;
  std::string_view version;
};

bool Matches(Segments pattern, Segments path, PathVariables& variables) {
  // A path may be one segment longer, if that is the second part of its model.
  size_t spare = path.size() - pattern.size();
  if (path.size() < pattern.size() || spare > 1) return false;
  auto next = path.begin();
  for (const std::string_view segment : pattern) {
    if (segment == "{model}") {
      const std::string_view last = next[spare];
      variables.model = {next->begin(), last.end()};
      next += std::exchange(spare, 0);
    } else if (segment == "{version}") {
      variables.version = *next;
    } else if (segment != *next) {
      return false;
    }
    ++next;
  }
  return spare == 0;
}

absl::StatusOr<std::string> PercentDecode(std::string_view text) {
  std::string decoded;
  std::string byte;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      decoded += text[i];
    } else if (i + 2 < text.size() && absl::HexStringToBytes(text.substr(i + 1, 2), &byte)) {
      decoded += byte;
      i += 2;
    } else {
      return Invalid("the URL has a % that two hexadecimal digits do not follow, in ",
                     Quoted(text));
    }
  }
  if (utf8_range::IsStructurallyValid(decoded)) return decoded;
  return Invalid("the URL must be UTF-8, but has ", Quoted(decoded));
}

absl::Status SetVariable(std::string_view name, std::string_view encoded, std::string& variable) {
  if (encoded.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(std::string value, PercentDecode(encoded));
  if (!variable.empty() && variable != value) {
    return Invalid("the URL gives the ", name, " as both ", Quoted(variable), " and ",
                   Quoted(value));
  }
  variable = std::move(value);
  return absl::OkStatus();
}

absl::Status ReadTarget(const PathVariables& variables, std::string_view query,
                        HttpExchange& exchange) {
  ABSL_RETURN_IF_ERROR(SetVariable("model", variables.model, exchange.model));
  ABSL_RETURN_IF_ERROR(SetVariable("version", variables.version, exchange.version));
  for (const std::string_view parameter : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    auto [name, value] = std::pair<std::string_view, std::string>(
        absl::StrSplit(parameter, absl::MaxSplits('=', 1)));
    std::ranges::replace(value, '+', ' ');
    if (name == "model" || name == "version") {
      ABSL_RETURN_IF_ERROR(
          SetVariable(name, value, name == "model" ? exchange.model : exchange.version));
    } else {
      exchange.other_parameter = name;
    }
  }
  return absl::OkStatus();
}

// A target may be a whole URL, whose host then stands in place of the header's.
void RemoveOrigin(std::string_view& target, HttpHeaders& headers) {
  if (!absl::StartsWithIgnoreCase(target, "http://") &&
      !absl::StartsWithIgnoreCase(target, "https://")) {
    return;
  }
  target.remove_prefix(target.find("//") + 2);
  const std::string_view host = target.substr(0, target.find_first_of("/?"));
  target.remove_prefix(host.size());
  std::erase_if(headers, [](const auto& header) { return header.first == "host"; });
  headers.emplace_back("host", host);
}

}  // namespace

HttpRouter::HttpRouter(std::span<const HttpRoute> routes) {
  for (const HttpRoute& route : routes) {
    std::vector<std::string_view> segments = absl::StrSplit(route.pattern, '/', absl::SkipEmpty());
    const int fixed = std::ranges::count_if(segments, [](auto each) { return each[0] != '{'; });
    entries_.push_back({&route, std::move(segments), fixed});
  }
}

HttpRouter::Match HttpRouter::Find(std::string_view method, std::string_view target,
                                   HttpExchange& exchange) const {
  RemoveOrigin(target, exchange.headers);
  const auto [path, query] = std::pair<std::string_view, std::string_view>(
      absl::StrSplit(target, absl::MaxSplits('?', 1)));
  // A base URL that ends with a slash gives an empty segment.
  absl::InlinedVector<std::string_view, 8> segments;
  for (const std::string_view each : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    segments.push_back(each);
  }
  const Entry* best = nullptr;
  PathVariables variables;
  for (const Entry& entry : entries_) {
    PathVariables found;
    if (best != nullptr && best->fixed_segments >= entry.fixed_segments) continue;
    if (!Matches(entry.segments, segments, found)) continue;
    best = &entry;
    variables = found;
  }
  if (best == nullptr) return NoRoute(path);
  const HttpRoute& route = *best->route;
  if (route.method == (method == "HEAD" ? "GET" : method)) {
    return {ReadTarget(variables, query, exchange), &route};
  }
  exchange.reply_headers.emplace_back("allow", route.method == "GET" ? "GET, HEAD" : route.method);
  return {WithHttpCode(405, absl::UnimplementedError(
                                absl::StrCat(Quoted(path), " takes ", route.method, ", not ",
                                             Quoted(method), "; /openapi.json lists the routes"))),
          &route};
}

HttpRouter::Match HttpRouter::NoRoute(std::string_view path) const {
  std::vector<std::string_view> patterns;
  patterns.reserve(entries_.size());
  for (const Entry& entry : entries_) patterns.push_back(entry.route->pattern);
  const auto kin = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return !entry.segments.empty() && path.starts_with(absl::StrCat("/", entry.segments[0], "/"));
  });
  return {WithHttpCode(404, absl::UnimplementedError(absl::StrCat(
                                "there is no route ", Quoted(path), Suggestion(path, patterns),
                                "; /openapi.json lists the routes"))),
          (kin == entries_.end() ? entries_.front() : *kin).route};
}

}  // namespace kiln
