#include "core/tasks/data_url.h"

#include <algorithm>
#include <cstddef>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/image/format.h"

namespace kiln {
namespace {

// How much of a text is searched for the comma of a `data:` URL, whose parameters may name a file.
constexpr size_t kMostHeaderBytes = 1024;
// This many digits of base64 are enough for ImageFormat().
constexpr size_t kMagicDigits = 48;

struct DataUrl {
  // Between "data:" and the comma, in lower case.
  std::string header;
  std::string_view data;

  bool is_base64() const { return absl::StripTrailingAsciiWhitespace(header).ends_with("base64"); }
};

std::optional<DataUrl> SplitDataUrl(std::string_view text) {
  constexpr std::string_view kScheme = "data:";
  const std::string_view start =
      absl::StripLeadingAsciiWhitespace(text.substr(0, kMostHeaderBytes));
  if (!absl::StartsWithIgnoreCase(start, kScheme)) return std::nullopt;
  const size_t comma = start.find(',');
  if (comma == std::string_view::npos) return std::nullopt;
  const std::string_view header = start.substr(kScheme.size(), comma - kScheme.size());
  return DataUrl{absl::AsciiStrToLower(absl::StripLeadingAsciiWhitespace(header)),
                 text.substr(start.data() - text.data() + comma + 1)};
}

bool HasSpace(std::string_view text) { return std::ranges::any_of(text, absl::ascii_isspace); }

void UndoPercents(std::string& digits) {
  if (!absl::StrContains(digits, '%')) return;
  digits = absl::StrReplaceAll(digits, {{"%2B", "+"},
                                        {"%2b", "+"},
                                        {"%2F", "/"},
                                        {"%2f", "/"},
                                        {"%3D", "="},
                                        {"%3d", "="},
                                        {"%0A", ""},
                                        {"%0a", ""},
                                        {"%0D", ""},
                                        {"%0d", ""}});
}

bool DecodeBase64(std::string_view digits, std::string& bytes) {
  const bool for_urls = absl::StrContains(digits, '-') || absl::StrContains(digits, '_');
  return for_urls ? absl::WebSafeBase64Unescape(digits, &bytes)
                  : absl::Base64Unescape(digits, &bytes);
}

absl::Status NotBase64(std::string_view digits) {
  const auto stray = std::ranges::find_if(digits, [](char c) {
    return !absl::ascii_isalnum(c) && !absl::ascii_isspace(c) && !absl::StrContains("+/-_=", c);
  });
  if (stray == digits.end()) {
    return Invalid("its base64 is cut short, has padding inside it, or mixes two alphabets");
  }
  const size_t at = stray - digits.begin();
  return Invalid("its base64 has a stray character after ", at, " others, at ",
                 Quoted(digits.substr(at, 8)));
}

}  // namespace

bool IsImageUrl(std::string_view text) {
  const std::optional<DataUrl> url = SplitDataUrl(text);
  if (!url) return false;
  // A sentence about such URLs has words before its first comma.
  const std::string_view type = std::string_view(url->header).substr(0, url->header.find(';'));
  if (type.starts_with("image/") && !HasSpace(absl::StripTrailingAsciiWhitespace(type)))
    return true;
  return url->is_base64() && IsBareImage(url->data);
}

bool IsBareImage(std::string_view text) {
  std::string digits(absl::StripLeadingAsciiWhitespace(text.substr(0, 4 * kMagicDigits)));
  UndoPercents(digits);
  if (digits.size() < kMagicDigits) return false;
  digits.resize(kMagicDigits);
  std::string bytes;
  return !HasSpace(digits) && DecodeBase64(digits, bytes) && !ImageFormat(bytes).empty();
}

bool IsLink(std::string_view text) {
  constexpr std::string_view kSchemes[] = {"http://", "https://", "file://", "s3://", "gs://"};
  text = absl::StripAsciiWhitespace(text.substr(0, kMostHeaderBytes));
  const auto begins = [&](std::string_view scheme) {
    return absl::StartsWithIgnoreCase(text, scheme);
  };
  return std::ranges::any_of(kSchemes, begins) && !HasSpace(text);
}

absl::StatusOr<std::string> DecodeImageText(std::string text) {
  if (const std::optional<DataUrl> url = SplitDataUrl(text)) {
    if (!url->is_base64()) {
      return Invalid(R"(its URL must have ";base64" before the comma, but begins )",
                     Quoted(text.substr(0, 40)));
    }
    text.erase(0, text.size() - url->data.size());
  }
  UndoPercents(text);
  std::string bytes;
  if (!DecodeBase64(text, bytes)) return NotBase64(text);
  return bytes;
}

}  // namespace kiln
