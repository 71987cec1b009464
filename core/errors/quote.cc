#include "core/errors/quote.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

constexpr size_t kMaxShownBytes = 200;

std::string Shortened(std::string_view text) {
  return absl::StrCat(Printable(text.substr(0, kMaxShownBytes)),
                      text.size() > kMaxShownBytes ? "..." : "");
}

// The length of the control character or line separator at the start of `text`, or 0.
size_t ControlLength(std::string_view text) {
  if (absl::ascii_iscntrl(text[0])) return 1;
  if (text >= "\u0080" && text < "\u00a0") return 2;
  return text.starts_with("\u2028") || text.starts_with("\u2029") ? 3 : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  size_t valid_until = 0;
  size_t control_until = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i >= valid_until) valid_until = i + utf8_range::SpanStructurallyValid(text.substr(i));
    if (i >= control_until) control_until = i + ControlLength(text.substr(i));
    if (i == valid_until || i < control_until) {
      absl::StrAppendFormat(&result, "\\x%02x", static_cast<unsigned char>(text[i]));
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string Quoted(std::string_view text) { return absl::StrCat("\"", Shortened(text), "\""); }

std::string ListNames(const std::vector<std::string_view>& names) {
  constexpr size_t kMaxShown = 16;
  if (names.empty()) return "none";
  std::string result;
  for (size_t i = 0; i < std::min(names.size(), kMaxShown); ++i) {
    absl::StrAppend(&result, i > 0 ? ", " : "", Shortened(names[i]));
  }
  if (names.size() > kMaxShown)
    absl::StrAppend(&result, " and ", names.size() - kMaxShown, " more");
  return result;
}

absl::Status About(std::string_view subject, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status result(status.code(), absl::StrCat(subject, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { result.SetPayload(type, payload); });
  return result;
}

}  // namespace kiln
