#include "core/hub/id.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln::hub {
namespace {

// The cache writes "--" for the slash, so a part with one could name another model's folder.
bool IsPartOfId(std::string_view part) {
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const auto allowed = [&](char c) { return in_word(c) || c == '-' || c == '.'; };
  return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, allowed) &&
         in_word(part.front()) && in_word(part.back()) && !absl::StrContains(part, "--") &&
         !absl::StrContains(part, "..");
}

}  // namespace

bool IsCommit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool StaysInside(std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  return !absl::StrContains(path, '\0') && std::ranges::none_of(parts, [](std::string_view part) {
    return part.empty() || part == "." || part == "..";
  });
}

absl::StatusOr<Id> Id::Parse(std::string_view text) {
  const size_t at = text.find('@');
  Id id{.model = std::string(text.substr(0, at))};
  const std::vector<std::string_view> parts = absl::StrSplit(id.model, '/');
  if (parts.size() > 2 || !std::ranges::all_of(parts, IsPartOfId)) {
    return Invalid(Quoted(id.model), " is not an id on the Hub, which is OWNER/NAME, such as ",
                   "sentence-transformers/all-MiniLM-L6-v2");
  }
  if (at == std::string::npos) return id;
  id.revision = text.substr(at + 1);
  if (StaysInside(id.revision) && Printable(id.revision) == id.revision) return id;
  return Invalid("expected a branch, a tag or a commit after the @, not ", Quoted(id.revision));
}

std::string Id::Text() const {
  return revision == Id().revision ? model : absl::StrCat(model, "@", revision);
}

}  // namespace kiln::hub
