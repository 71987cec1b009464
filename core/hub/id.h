// How a model on the Hugging Face Hub is named.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln::hub {

// Whether `text` is a commit's 40 hexadecimal digits.
bool IsCommit(std::string_view text);

// Whether `path` is relative, has "/" between its parts, and stays within its folder.
bool StaysInside(std::string_view path);

// Both of its parts are safe to use in a path.
struct Id {
  // `text` is ID[@REVISION].
  static absl::StatusOr<Id> Parse(std::string_view text);

  // ID, or ID@REVISION unless that is the default.
  std::string Text() const;

  // OWNER/NAME, or NAME alone for the oldest models.
  std::string model;
  // A branch, a tag or a commit.
  std::string revision = "main";
};

}  // namespace kiln::hub
