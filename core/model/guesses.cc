#include "core/model/guesses.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"

namespace kiln {

std::string ListGuesses(std::string_view manifest) {
  constexpr size_t kMostListed = 40;
  constexpr size_t kLongestGuess = 160;
  std::vector<std::string> guesses;
  // Whether the latest guess's sentence goes on in the next line.
  bool open = false;
  int number = 0;
  for (std::string_view line : absl::StrSplit(manifest, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    const bool comment = absl::ConsumePrefix(&line, "# ");
    if (comment && (absl::ConsumePrefix(&line, "ASSUMED: ") || line.starts_with("LEFT OUT: "))) {
      guesses.push_back(absl::StrCat("(line ", number, ")"));
    } else if (!comment || !open) {
      open = false;
      continue;
    }
    const size_t end = std::min(line.find(". "), absl::StripSuffix(line, ".").size());
    absl::StrAppend(&guesses.back(), " ", line.substr(0, end));
    open = end == line.size() && guesses.back().size() < kLongestGuess;
  }
  const size_t count = guesses.size();
  guesses.resize(std::min(count, kMostListed));
  for (std::string& guess : guesses) guess = Printable(guess.substr(0, kLongestGuess));
  if (count > kMostListed) guesses.push_back(absl::StrCat("and ", count - kMostListed, " more"));
  return absl::StrJoin(guesses, "; ");
}

}  // namespace kiln
