#include "core/store/pin.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/os/files.h"
#include "core/store/directory.h"

namespace kiln {

namespace fs = std::filesystem;

absl::Status CheckPin(const v1::Pin& pin) {
  if (pin.all() && !pin.versions().empty()) {
    return absl::InvalidArgumentError("a pin is either all versions or some, not both");
  }
  if (std::ranges::any_of(pin.versions(), [](int64_t version) { return version <= 0; })) {
    return absl::InvalidArgumentError("a pin's versions must be positive");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Pin> ReadPin(const fs::path& place) {
  const fs::path file = place / kPinName;
  v1::Pin pin;
  if (!IsThere(file)) return pin;
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(file, 64 << 10));
  const auto refuse = [&](std::string_view found) {
    return absl::InvalidArgumentError(absl::StrCat(
        Printable(file.native()), ": expected \"all\" or the numbers of versions, not ", found));
  };
  for (const std::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(" ,\t\r\n"), absl::SkipEmpty())) {
    if (const std::optional<int64_t> version = ParseVersion(word)) {
      pin.add_versions(*version);
    } else if (word == "all") {
      pin.set_all(true);
    } else {
      return refuse(Quoted(word));
    }
  }
  // An empty file may be half written, and treating it as no pin would undo a rollback.
  if (!pin.all() && pin.versions().empty()) return refuse("an empty file");
  ABSL_RETURN_IF_ERROR(About(Printable(file.native()), CheckPin(pin)));
  return pin;
}

absl::Status WritePin(const v1::Pin& pin, const fs::path& place, Disk& disk) {
  const fs::path file = place / kPinName;
  if (pin.all() || !pin.versions().empty()) {
    const std::string text = (pin.all() ? "all" : absl::StrJoin(pin.versions(), " ")) + "\n";
    const auto content = [&](ByteSink sink) { return sink(text); };
    return About(Printable(file.native()), WriteAtomically(file, /*force=*/true, content, disk));
  }
  if (!IsThere(file)) return absl::OkStatus();
  std::error_code error;
  return fs::remove(file, error) ? SyncFolder(place, disk) : FileError(error.value(), file);
}

}  // namespace kiln
