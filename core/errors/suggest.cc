#include "core/errors/suggest.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

// Whether `slips` insertions, deletions, replacements or swaps of neighbours turn `a` into `b`,
// ignoring case. A record may have 100,000 names, so this gives up as soon as it can.
bool WithinSlips(std::string_view a, std::string_view b, size_t slips) {
  const auto same = [](char x, char y) { return absl::ascii_tolower(x) == absl::ascii_tolower(y); };
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) > slips) return false;
  const size_t shared = std::ranges::mismatch(a, b, same).in1 - a.begin();
  a.remove_prefix(shared);
  b.remove_prefix(shared);
  if (a.empty() || b.empty()) return true;
  if (slips == 0) return false;
  const bool swapped = a.size() > 1 && b.size() > 1 && same(a[0], b[1]) && same(a[1], b[0]);
  return WithinSlips(a.substr(1), b.substr(1), slips - 1) ||
         WithinSlips(a.substr(1), b, slips - 1) || WithinSlips(a, b.substr(1), slips - 1) ||
         (swapped && WithinSlips(a.substr(2), b.substr(2), slips - 1));
}

// The length of the longer string after removing the common prefix and suffix.
size_t Distance(std::string_view a, std::string_view b) {
  const size_t start = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(start);
  b.remove_prefix(start);
  const size_t end = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  return std::max(a.size(), b.size()) - end;
}

}  // namespace

std::string Suggestion(std::string_view typed, const std::vector<std::string_view>& names) {
  constexpr size_t kMaxTypedBytes = 256;
  if (typed.size() > kMaxTypedBytes) return "";
  const auto suggest = [](std::string_view name) {
    return absl::StrCat(" (did you mean ", Quoted(name), "?)");
  };
  const std::string ending = absl::StrCat(".", typed);
  for (size_t slips = 0; slips <= std::min<size_t>(typed.size() / 3, 2); ++slips) {
    for (const std::string_view name : names) {
      if (name != typed && (WithinSlips(typed, name, slips) || absl::EndsWith(name, ending))) {
        return suggest(name);
      }
    }
  }
  return "";
}

std::vector<std::string_view> Nearest(std::string_view wanted,
                                      std::vector<std::string_view> names) {
  std::ranges::stable_sort(names, {},
                           [&](std::string_view name) { return Distance(name, wanted); });
  return names;
}

}  // namespace kiln
